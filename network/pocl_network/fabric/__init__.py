"""Fabric's programs, the files that they read, and the steps that put chaincode in force."""
