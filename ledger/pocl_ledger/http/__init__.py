"""The ledger and the artifacts through an admin app, and what the three servers share."""
