"""A founded network with funded wallets, for tests and for the benchmark."""

from pocl_chaincode.calls import Found, Transfer
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Role
from pocl_ledger.identity import Identity
from pocl_ledger.retrying import patiently


def identity(name):
    return Identity("test", name, name.encode().ljust(32, b"."))


def found(ledger, organisations=("org1", "org2"), wallets=("payer", "payee")):
    governors = [identity(f"{name}-governor").member(Role.GOVERNOR, name) for name in organisations]
    members = (*governors, *(identity(name).member(Role.WALLET) for name in wallets))
    founding = Found(members, balances=dict.fromkeys(wallets, 1_000 * MONEY))
    ledger.require(identity(governors[0].name).sign(founding))


def transfer(sender="payer", to="payee"):
    return identity(sender).sign(Transfer(to, 1))


def settle(ledger, call):
    """Send a call until the network takes it, as a sender does after a fault."""
    return patiently(90)(ledger.require, call)[0]
