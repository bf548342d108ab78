"""The contracts, as plain functions over a key-value state, and their Fabric server."""
