"""From a requester's files to a task on the ledger, and from its result to a model's file."""
