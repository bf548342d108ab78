"""Experiments: their files, and playing one in a single process."""
