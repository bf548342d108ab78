"""Each page is a function from the ledger to a `Page`."""
