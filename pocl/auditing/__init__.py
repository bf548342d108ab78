"""Checking a run or a network without trusting whoever ran it."""
