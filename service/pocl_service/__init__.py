"""What the services share: a server, a worker's loop, configs, and values as people write them."""
