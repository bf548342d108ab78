"""The ledger behind one interface, embedded, on Fabric or over HTTP; its keys and artifacts."""
