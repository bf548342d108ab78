"""What the admin app, the miner and the aggregator share as processes that serve HTTP."""
