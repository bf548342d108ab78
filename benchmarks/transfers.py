"""Signed transfers through HTTP and real Fabric: `python benchmarks/transfers.py`.

Two organisations, each with a peer, a chaincode server and an admin app, and one orderer. Every
part is a process on this machine, the submitters too. It measures, in one run:

1. one Fabric transaction for each call, straight at a peer;
2. `pocl submit` at full rate, through one organisation and then through both;
3. rounds of four miners, at rest and while both organisations submit at full rate.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "services"))

from admin_apps import Services, eventually

from pocl_chaincode.calls import OpenWallet, Transfer
from pocl_ledger.accounts import read_supply
from pocl_ledger.identity import Identity
from pocl_network.throwaway import fabric_network

MINERS = ["m1", "m2", "m3", "m4"]
WALLETS = [f"w{number}" for number in range(100)]
ACCEPTED = 'pocl_calls_total{kind="transfer",status="accepted"}'


def unbatched(ledger, calls, threads):
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(ledger.require, calls))
    return round(len(calls) / (time.perf_counter() - began), 1)


def measure_unbatched(net, fabric):
    """Transfers sent at once would conflict, so new wallets stand in for Fabric's best case."""
    transfers = [net.key("w0").sign(Transfer("w1", 1)) for _ in range(100)]
    wallets = [Identity(net.home.network, f"new{n}").sign(OpenWallet()) for n in range(400)]
    with fabric.ledger("org1") as ledger:
        return {
            "transfers_in_turn": unbatched(ledger, transfers, 1),
            "calls_16_at_once": unbatched(ledger, wallets, 16),
        }


def cpu_seconds():
    """Of every process here, the submitters that have ended too."""
    me = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (me, *me.children(recursive=True)))


@contextmanager
def load(net, organisations):
    """Submit at full rate for as long as the block lasts, and then fill in the figures."""
    figures, cpu = {}, cpu_seconds()
    names = {name: f"submitter-{name}-{time.time_ns()}" for name in organisations}
    for organisation, name in names.items():
        before = net.metric(organisation, ACCEPTED)
        url = net.urls[organisation]
        net.spawn(name, "submit", "--rate", "1e6", "--duration", "3600", "--url", url, "--json")
        eventually(lambda name=organisation, before=before: net.metric(name, ACCEPTED) > before)
    yield figures
    for name in names.values():
        net.children[name].terminate()
    for name in names.values():
        assert net.children[name].wait() == 0, net.log(name)
    reports = [json.loads(net.log(name)) for name in names.values()]
    accepted = sum(report["accepted"] for report in reports)
    figures |= {
        "sent": sum(report["sent"] for report in reports),
        "accepted": accepted,
        "per_second": round(accepted / max(report["seconds"] for report in reports)),
        "median_latency": max(report["latency"]["median"] for report in reports),
        "cpu_microseconds_each": round((cpu_seconds() - cpu) / accepted * 1e6),
    }


def submit(net, organisations, seconds):
    with load(net, organisations) as figures:
        time.sleep(seconds)
    return figures


def play(net):
    began = time.perf_counter()
    view = net.settled(net.start_round())
    assert all(len(contest.ballots) == len(MINERS) for contest in view.contests)
    assert view.round.seats
    return round(time.perf_counter() - began, 2)


def measure_rounds(net):
    net.submit_task("digits", MINERS, task={"rounds": 10_000})
    roles = dict.fromkeys(MINERS, "miner") | {"a1": "aggregator"}
    for number, (name, role) in enumerate(roles.items()):
        net.start_worker(role, name, net.organisations[number % 2], process=True)
    for name in roles:
        eventually(lambda name=name: (net.health(name) or {}).get("ready_for"))
    # The first settles all that the submitters have left in the pool.
    at_rest = [play(net) for _ in range(4)][1:]
    with load(net, net.organisations) as figures:
        under_load = [play(net) for _ in range(3)]
    return {"seconds_at_rest": at_rest, "seconds_under_load": under_load, "load": figures}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=15, help="of each load")
    parser.add_argument("--no-rounds", action="store_true")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        fabric_network(Path(folder, "fabric")) as fabric,
        Services(folder, processes=True, fabric=fabric) as net,
    ):
        net.found(miner=MINERS, aggregator=["a1"], wallet=WALLETS)
        figures = {
            "cores": len(psutil.Process().cpu_affinity()),
            "one_transaction_each": measure_unbatched(net, fabric),
            "one_organisation": submit(net, ["org1"], options.seconds),
            "two_organisations": submit(net, net.organisations, options.seconds),
        }
        best = max(figures["one_transaction_each"].values())
        figures["times_faster"] = round(figures["one_organisation"]["per_second"] / best, 1)
        if not options.no_rounds:
            figures["rounds"] = measure_rounds(net)
        supply = read_supply(net.ledger)
        assert supply.balances + supply.reserved == supply.issued
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
