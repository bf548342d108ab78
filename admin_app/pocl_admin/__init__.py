"""An organisation's door to the ledger: relay, artifacts, round clock and dashboard."""
