"""Transfers at a chosen rate."""
