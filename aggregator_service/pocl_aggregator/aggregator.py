"""The aggregator: it checks the candidates down the ranking, and combines the winners."""

import itertools
import logging
from collections.abc import Container, Iterator, Sequence

import msgspec
import numpy as np

from pocl_chaincode.ballots import checks_losers, committee, count_seats, describe_candidate
from pocl_chaincode.calls import Body, Decline, Report
from pocl_chaincode.encoding import Figure, billionths, whole_billionths
from pocl_chaincode.records import Contest, Task, Verdict
from pocl_chaincode.tally import tally
from pocl_learning import scores
from pocl_learning.cache import ArtifactCache
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.judging import predict_each
from pocl_learning.methods import combine, read_stored
from pocl_learning.training import Training
from pocl_learning.weights import packing
from pocl_learning.weights.clipping import contribution, distance
from pocl_learning.weights.tensors import Weights
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.errors import BadArtifact
from pocl_ledger.identity import Identity
from pocl_ledger.views import RoundView

log = logging.getLogger(__name__)

TOLERANCE = 0.001
"""How far a second run may be off: in log-probability, or in the target's standard deviations.

A miner can polish its predictions by this much, so it must be less than honest losses differ by.
"""


class Aggregator:
    def __init__(self, identity: Identity, artifacts: Artifacts, cache: ArtifactCache) -> None:
        self.identity = identity
        self.name = identity.name
        self._artifacts = artifacts
        self._cache = cache

    def answer(self, view: RoundView, contests: Sequence[Contest]) -> list[bytes]:
        """The reports that these contests await. Raises `Unavailable` if it must be tried again."""
        self._cache.turn_to(view.round.block)
        bodies = (self._respond(view, contest) for contest in contests)
        return [self.identity.sign(body, "", self._artifacts.receipts(body)) for body in bodies]

    def _respond(self, view: RoundView, contest: Contest) -> Body:
        """It declines what it cannot examine, so that nobody waits for its deadline."""
        try:
            return Report(view.round.block, contest.id, self.reach_verdict(view.task, contest))
        except (BadArtifact, BadInput) as error:
            log.warning("%s declines a contest: %s", self.name, error)
            return Decline(view.round.block, contest.id, str(error)[:300])

    def reach_verdict(self, task: Task, contest: Contest) -> Verdict:
        return Examination(task, contest, self._cache).conclude(self._artifacts)


class Unsupported(BadInput):
    """A task asks for a method or a way of training that this pocl does not have."""


class Examination:
    """One contest's aggregation. It follows from the ledger and the artifacts alone.

    A majority of organisations have signed for each artifact, so one that is missing is no fault of
    its miner's. That raises `BadArtifact`, and disqualifies nobody. An audit may leave out
    the losers that are `pruned`.
    """

    def __init__(
        self, task: Task, contest: Contest, cache: ArtifactCache, pruned: Container[str] = ()
    ) -> None:
        assert contest.base is not None
        self._task = task
        self._contest = contest
        self._cache = cache
        self._pruned = pruned
        self._base = contest.base
        self._before = cache.tensors(contest.base.weights)
        self._schema = cache.blueprint(task.blueprint).schema
        try:
            self._training = msgspec.convert(task.training, Training)
            self._method = read_stored(task.method, contest.terms.method)
        except (msgspec.ValidationError, BadInput) as error:
            raise Unsupported(f"this pocl cannot run task {task.name}: {error}") from None
        self._judge_records: dict[str, Array] = {}
        self._void: dict[str, str] = {}
        self._disqualified: dict[str, str] = {}
        self._contributions: dict[str, int] = {}

    def conclude(self, artifacts: Artifacts) -> Verdict:
        """The new model is stored before the verdict is given."""
        self._check_judges()
        winners = self._winners()
        first = next(winners, None)
        if first is None:
            return Verdict(None, disqualified=self._disqualified, void_ballots=self._void)
        # A list's iterator lets go of the first winner, and so of its file, once it is spent.
        everyone = itertools.chain(iter([first]), winners)
        del first
        state = self._base.method_state
        model, new_state = combine(
            self._method,
            self._before,
            self._cache.tensors(state) if state else None,
            everyone,
        )
        stored, model = _store(artifacts, model)
        return Verdict(
            model=stored,
            winners=tuple(self._contributions),
            contributions=tuple(self._contributions.values()),
            disqualified=self._disqualified,
            void_ballots=self._void,
            method_state=_store(artifacts, new_state)[0] if new_state else None,
            change=billionths(distance(model, self._before)),
            metrics=self._measure(model),
        )

    def _check_judges(self) -> None:
        """Void the ballot of a judge whose records no honest model has to cope with."""
        for judge in self._contest.ballots:
            if records := self._contest.proposals[judge].records:
                try:
                    self._judge_records[judge] = self._cache.test_records(
                        records, self._schema, self._task.test_records
                    )
                except BadInput as error:
                    self._void[judge] = str(error)[:300]

    def _winners(self) -> Iterator[Weights]:
        """The clipped models that stand, one at a time, so that memory does not grow with K."""
        for name in tally(self._contest, self._void):
            is_loser = len(self._contributions) == count_seats(self._contest)
            if is_loser and (name in self._pruned or not checks_losers(self._contest)):
                continue
            try:
                weights = self._check_candidate(name)
            except BadInput as error:
                self._disqualified[name] = str(error)[:300]
                continue
            if not is_loser:
                self._contributions[name] = whole_billionths(contribution(weights, self._before))
                yield weights
            del weights

    def _check_candidate(self, name: str) -> Weights:
        contest, proposal = self._contest, self._contest.proposals[name]
        candidate = describe_candidate(contest, name)
        weights = self._cache.averaged(candidate)
        if proposal.predictions and contest.terms.second_run:
            claimed = self._cache.tensors(proposal.predictions)
            # A judge that got no predictions has already ranked this candidate last.
            judges = (
                j for j in committee(contest, name) if j in self._judge_records and j in claimed
            )
            trainer = self._cache.trainer(self._task.blueprint, self._training)
            records = {judge: self._judge_records[judge] for judge in judges}
            found = predict_each(trainer, self._cache.judged(candidate), records)
            for judge, predictions in found.items():
                if not _agree(self._schema, claimed[judge], predictions):
                    raise BadInput(f"its weights do not give the predictions it sent to {judge}")
        return weights

    def _measure(self, model: Weights) -> dict[str, Figure]:
        if self._task.test_set is None:
            return {}
        test = self._cache.records(self._task.test_set, self._schema)
        predictions = self._cache.trainer(self._task.blueprint, self._training).predict(
            model, test.x
        )
        metrics = scores.metrics(self._schema, predictions, test.y)
        return {name: billionths(value) for name, value in metrics.items()}


def _store(artifacts: Artifacts, weights: Weights) -> tuple[str, Weights]:
    """Their hash, and the weights as they were stored, so that streamed ones are computed once."""
    file = packing.pack(weights)
    return artifacts.put(file, lasting=True), packing.read(file)


def _agree(schema: Schema, claimed: Array, found: Array) -> bool:
    """Probabilities are compared as the loss sees them, or small ones could be raised for free."""
    if (claimed.shape, claimed.dtype) != (found.shape, found.dtype):
        return False
    with np.errstate(all="ignore"):
        if schema.classes:
            gap = np.log(claimed + 1e-7) - np.log(found + 1e-7)
        else:
            gap = (claimed - found) / schema.target_scale
        return bool((np.abs(gap) <= TOLERANCE).all())
