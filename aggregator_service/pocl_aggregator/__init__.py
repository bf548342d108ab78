"""The aggregator, and its server."""
