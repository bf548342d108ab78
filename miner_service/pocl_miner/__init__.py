"""The miner, and its server."""
