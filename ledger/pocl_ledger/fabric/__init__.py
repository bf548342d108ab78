"""The ledger on Hyperledger Fabric, through a peer's Gateway."""
