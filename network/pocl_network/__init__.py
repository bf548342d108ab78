"""Makes, starts, upgrades and stops a network."""
