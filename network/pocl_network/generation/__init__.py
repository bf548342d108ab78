"""Writing a new network's keys and configuration, whichever runtime will run it."""
