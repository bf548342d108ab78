"""The ledger and its artifacts through admin apps, over HTTP."""
