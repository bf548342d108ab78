"""A stream of transfers, and accounts of it and of the rounds that are kept apart from pocl's."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from rig import wait_until

from pocl_chaincode.calls import call_id, read_call
from pocl_chaincode.records import Payment, Phase
from pocl_ledger.accounts import read_balances, read_supply, read_transfers
from pocl_ledger.client.ledger import HttpLedger
from pocl_ledger.views import read_round
from pocl_network.generation.founding import FUNDS
from pocl_submitter.outbox import Outbox
from pocl_submitter.submitter import Submitter

RATE = 2
"""Transfers a second, through each admin app."""


class _Witness(HttpLedger):
    def __init__(self, urls, books):
        super().__init__(urls)
        self._books = books

    def send(self, calls):
        self._books.sending.wait()
        self._books.sent.update({call_id(signed): read_call(signed) for signed in calls})
        outcomes = super().send(calls)
        self._books.outcomes.extend(outcomes)
        return outcomes


class Books:
    def __init__(self, rig):
        self._rig = rig
        self._wallets = rig.network.plan.description.wallet_names
        self.sending = threading.Event()
        self.sent = {}
        self.outcomes = []
        self.rounds = []
        """Each settled round, as it was first seen."""
        self.settled = {}
        """By their places in the pool."""
        self.excused = set()
        """The rounds in which a fault may cost a member its part."""

    def __enter__(self):
        rig, count = self._rig, len(self._rig.urls)
        self._stack = stack = ExitStack()
        submitters = [
            Submitter(
                stack.enter_context(_Witness(rig.urls[n:] + rig.urls[:n], self)),
                stack.enter_context(Outbox(rig.folder / f"outbox{n}")),
                [rig.home.identity(name) for name in self._wallets[n::count]],
                self._wallets,
                amount=101 + n,
            )
            for n in range(count)
        ]
        pool = stack.enter_context(ThreadPoolExecutor(count))
        self.sending.set()
        self._runs = [pool.submit(each.run, RATE, 1e6) for each in submitters]
        for release in (*(each.stop for each in submitters), self.sending):
            stack.callback(release.set)
        stack.callback(rig.gate.open)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def check_progress(self):
        """A new round and a new transfer go through unaided, and nothing has been lost."""
        rig, answered = self._rig, len(self.outcomes)
        block = wait_until(rig.look, "the ledger answers").round.block + 1
        wait_until(lambda: self._read_rounds() >= block, f"round {block} is settled")
        wait_until(lambda: len(self.outcomes) > answered, "a transfer is answered")
        assert not [each for each in self.outcomes[answered:] if not each.accepted]
        rig.network.processes.check(rig.network.nodes)
        supply = wait_until(lambda: rig.ask(read_supply), "the supply can be read")
        assert supply.balances + supply.reserved == supply.issued

    def close(self):
        """Let the pool run empty, end the task, and hold every peer to these books."""
        rig = self._rig
        self._stack.close()
        for run in self._runs:
            run.result()
        # What a stopped submitter leaves pending, its next run sends.
        with _Witness(rig.urls, self) as ledger:
            for folder in rig.folder.glob("outbox*"):
                for _, calls in Outbox(folder).left_over():
                    ledger.require(*calls)
        places = {outcome.id: outcome.made for outcome in self.outcomes}
        assert {(each.id, each.made) for each in self.outcomes} == places.items()
        assert places.keys() == self.sent.keys() and len(set(places.values())) == len(places)
        wait_until(lambda: self._read_rounds() and len(self.settled) >= len(places), "all settle")
        assert self.settled == {
            places[name]: Payment(call.sender, call.body.to, call.body.amount)
            for name, call in self.sent.items()
        }

        rig.pocl("task", "cancel", "chaos")
        last = wait_until(lambda: (v := rig.look()) and not v.head.queue and v, "the task ends")
        self.excused.add(last.round.block)
        wait_until(lambda: self._read_rounds() == last.round.block, "the last round is read")
        expected = Counter(dict.fromkeys(self._wallets, FUNDS))
        for payment in self.settled.values():
            expected.update({payment.sender: -payment.amount, payment.to: payment.amount})
        for view in self.rounds:
            expected.update(view.round.rewards)
        for ledger in rig.ledgers.values():
            wait_until(lambda own=ledger: read_round(own, last.round.block) == last, "peers agree")
            assert read_balances(ledger) == expected
            for view in self.rounds:
                now = read_round(ledger, view.round.block, view.task)
                assert (now.round, now.contests) == (view.round, view.contests)

    def _read_rounds(self):
        while found := self._rig.ask(self._read_next):
            view, transfers = found
            block = view.round.block
            assert not transfers.keys() & self.settled, f"round {block} repeats a transfer"
            assert len(transfers) == view.round.transfers
            for contest in () if block in self.excused else view.contests:
                verdict = contest.verdict
                assert contest.phase == Phase.DONE, f"round {block} is void: {contest.reason}"
                lost = contest.absent | verdict.disqualified | verdict.void_ballots
                assert not lost, f"honest miners lost their part in round {block}: {lost}"
            self.settled |= transfers
            self.rounds.append(view)
        return len(self.rounds)

    def _read_next(self, ledger):
        view = read_round(
            ledger, len(self.rounds) + 1, self.rounds[0].task if self.rounds else None
        )
        if view and view.round.settled:
            return view, read_transfers(ledger, view.round)
        return None
