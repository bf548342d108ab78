"""One interface to the ledger, the call batcher and the artifact store."""
