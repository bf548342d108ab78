"""Measure what Fabric costs: `python tests/fabric/measure_fabric.py`."""

import statistics
import tempfile
import time
from pathlib import Path

from fabric_parts import found, identity

from pocl_chaincode.calls import MAX_BATCH_CALLS, OpenWallet, Transfer
from pocl_chaincode.tables import HEAD, MEMBER
from pocl_network.throwaway import fabric_ledger


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def play(ledger, batches):
    """What a round of 10 miners asks of the ledger: 7 transactions in turn, and 8 reads."""
    ledger.read([HEAD.key()])
    for batch in batches:
        ledger.require(*batch)
        ledger.read([HEAD.key()], [MEMBER.key("w1")])


def main():
    wallets = [identity(f"w{number}") for number in range(1_000)]
    transfers = [
        wallets[number % 1_000].sign(Transfer(wallets[number % 1_000 - 1].name, 1))
        for number in range(10 * MAX_BATCH_CALLS + 200)
    ]
    rounds = [
        [[identity(f"r{r}-{t}-{m}").sign(OpenWallet()) for m in range(10)] for t in range(7)]
        for r in range(20)
    ]
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, fabric_ledger(Path(folder)) as ledger:
        print(f"start: {time.perf_counter() - start:.1f} s")
        found(ledger, wallets=[wallet.name for wallet in wallets])
        times = [seconds(play, ledger, batches) for batches in rounds]
        print(f"7 transactions of 10 calls, and 8 reads: {statistics.median(times):.3f} s")
        alone = sum(seconds(ledger.require, call) for call in transfers[:200])
        print(f"one transfer a transaction, in turn: {200 / alone:.0f} a second")
        batched = seconds(ledger.require, *transfers[200:])
        print(f"batches of {MAX_BATCH_CALLS}: {len(transfers[200:]) / batched:.0f} a second")


if __name__ == "__main__":
    main()
