"""The honest miner: it trains, predicts and judges."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from pocl_chaincode.ballots import calculate_dilution, committee, slate
from pocl_chaincode.calls import Body, Decline, Predict, Propose, Reveal, Vote, commitment
from pocl_chaincode.encoding import billionths, digest, sha256, whole_billionths
from pocl_chaincode.records import Contest, Phase, Task
from pocl_learning import scores
from pocl_learning.cache import ArtifactCache, dilute, predict_each
from pocl_learning.data.records import Array, Records
from pocl_learning.data.schema import Schema
from pocl_learning.data.splits import hold_out
from pocl_learning.errors import BadInput
from pocl_learning.trainer import Trained, Trainer
from pocl_learning.training import Training
from pocl_learning.weights import packing
from pocl_learning.weights.clipping import clip, contribution, update_norms
from pocl_learning.weights.tensors import Weights
from pocl_ledger.artifacts import Artifacts, hash_file
from pocl_ledger.errors import BadArtifact, Forbidden, Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.views import RoundView
from pocl_miner.drafts import Claims, Draft, Drafts
from pocl_miner.local_data import LocalData, NoPart, Unable, derive_seed

log = logging.getLogger(__name__)


@dataclass
class Turn:
    """One miner's part in one phase of a contest."""

    miner: "Miner"
    block: int
    task: Task
    contest: Contest

    @property
    def base(self) -> str:
        assert self.contest.base is not None
        return self.contest.base.weights

    @property
    def withheld(self) -> tuple[str, ...]:
        return self.contest.roster[self.miner.name]

    @cached_property
    def key(self) -> str:
        """Equal for the contests that one training serves."""
        return digest(self.base, self.contest.step, self.withheld)

    @cached_property
    def schema(self) -> Schema:
        return self.miner.cache.blueprint(self.task.blueprint).schema

    @cached_property
    def training(self) -> Training:
        return msgspec.convert(self.task.training, Training)

    @cached_property
    def trainer(self) -> Trainer:
        return self.miner.cache.trainer(self.task.blueprint, self.training)

    @cached_property
    def records(self) -> Records:
        return self.miner.local_data.records(self.task, self.schema, self.withheld)

    @property
    def exam(self) -> Records:
        """The records that this miner judges on. Nobody else can tell which it will draw."""
        exams, key = self.miner.drafts.exams, (self.contest.step, self.withheld)
        if key not in exams:
            exams[key] = self._draw_exam()
        return exams[key]

    def _draw_exam(self) -> Records:
        secret = self.miner.identity.secret("test records")
        random = np.random.default_rng(derive_seed(secret, self.task.name, self.contest.step))
        order = random.permutation(len(self.records))
        size = self.task.test_records
        drawn = self.records.take(order[:size])
        if self.task.judging == "models" or self.schema.admits(drawn.x).all():
            return drawn
        drawn = self.records.take(order[: 4 * size])
        return drawn.take(np.flatnonzero(self.schema.admits(drawn.x))[:size])


class Miner:
    """Answers follow from the view and the saved drafts alone, so asking twice is harmless.

    An experiment's behaviours override `train`, `predict`, `rank` or `respond`.
    """

    def __init__(
        self,
        identity: Identity,
        local_data: LocalData,
        artifacts: Artifacts,
        cache: ArtifactCache,
        drafts: Drafts,
    ) -> None:
        self.identity = identity
        self.name = identity.name
        self.local_data = local_data
        self.artifacts = artifacts
        self.cache = cache
        self.drafts = drafts

    def answer(self, view: RoundView, contests: Sequence[Contest]) -> list[bytes]:
        """The calls that these contests await. Raises `Unavailable` if it must be tried again."""
        self.drafts.turn_to(view.round.block)
        self.cache.turn_to(view.round.block)
        turns = [Turn(self, view.round.block, view.task, contest) for contest in contests]
        calls = []
        for turn in turns:
            try:
                body = self.respond(turn, turns)
            except (Unavailable, Forbidden, OSError):
                raise
            except Exception as error:
                # Only the miner's own log may see the cause: it can quote a record.
                is_safe = isinstance(error, Unable | BadArtifact)
                reason = str(error) if is_safe else "it failed; see its log"
                cause = error.__cause__ if is_safe else error
                details = f" ({cause})" if cause else ""
                log.warning("%s declines a contest: %s%s", self.name, reason, details)
                body = Decline(turn.block, turn.contest.id, reason, isinstance(error, NoPart))
            if body is not None:
                calls.append(self.identity.sign(body, "", self.artifacts.receipts(body)))
        return calls

    def respond(self, turn: Turn, turns: Sequence[Turn]) -> Body | None:
        block, contest = turn.block, turn.contest
        if contest.phase == Phase.VOTE:
            return Vote(block, contest.id, self.rank(turn))
        draft = self._draft(turn, turns)
        if contest.phase == Phase.PREDICT:
            predictions = self.predict(turn, self._own_trial(turn, draft), self._papers(turn))
            return Predict(block, contest.id, self._publish(predictions))

        claims, by_records = draft.claims, turn.task.judging == "records"
        records = packing.dump({"x": turn.exam.x}, self.name) if by_records else None
        seal = commitment(
            self.name, contest.id, claims.weights_hash, sha256(records) if records else None
        )
        if contest.phase == Phase.PROPOSE:
            change = whole_billionths(contribution(draft.weights, self.cache.tensors(turn.base)))
            return Propose(block, contest.id, seal, claims.norms, claims.validation_loss, change)
        if seal != contest.proposals[self.name].commitment:
            raise Unable("its data changed after it proposed")
        with packing.pack(draft.weights, self.name) as file:
            weights = self.artifacts.put(file)
        return Reveal(block, contest.id, weights, self.artifacts.put(records) if records else None)

    def train(self, turn: Turn, starts: Sequence[Weights]) -> list[Trained]:
        """Train from each start on the same data, with randomness that no other miner affects."""
        split_seed = derive_seed(turn.task.seed, self.name)
        train, validation = hold_out(turn.records, turn.training.validation, split_seed)
        seed = derive_seed(turn.task.seed, self.name, turn.contest.step)
        return turn.trainer.train(starts, train, validation, seed)

    def predict(self, turn: Turn, weights: Weights, papers: dict[str, Array]) -> Weights:
        """Answer each judge's test records with the model that it is judged on."""
        return predict_each(turn.trainer, weights, papers)

    def rank(self, turn: Turn) -> tuple[str, ...]:
        """Order the candidates by their loss on this miner's labels."""
        if not len(turn.exam):
            raise Unable("none of its records lies in the task's range")
        return tuple(sorted(slate(turn.contest, self.name), key=lambda name: self.loss(turn, name)))

    def loss(self, turn: Turn, candidate: str) -> float:
        """Infinite for a candidate that cannot be judged."""
        contest, proposal = turn.contest, turn.contest.proposals[candidate]
        assert proposal.weights is not None
        try:
            if proposal.predictions:
                predictions = self.cache.tensors(proposal.predictions).get(self.name)
            else:
                entry = proposal.weights, turn.base, proposal.norms, contest.bounds
                weights = self.cache.trial(*entry, calculate_dilution(contest))
                predictions = turn.trainer.predict(weights, turn.exam.x)
        except (BadArtifact, BadInput) as error:
            log.info("%s ranks %s last: %s", self.name, candidate, error)
            return math.inf
        if predictions is None:
            return math.inf
        return scores.loss(turn.schema, predictions, turn.exam.y)

    def _draft(self, turn: Turn, turns: Sequence[Turn]) -> Draft:
        """Train if need be, together with the miner's other tracks that use the same data."""
        if self.drafts.get(turn.key) is None:
            alike = {turn.key: self.cache.tensors(turn.base)}
            for other in turns:
                if (
                    (other.contest.step, other.withheld) == (turn.contest.step, turn.withheld)
                    and other.contest.phase == Phase.PROPOSE
                    and self.drafts.get(other.key) is None
                ):
                    # Another track's trouble is for that track's turn.
                    with suppress(BadArtifact, BadInput):
                        alike[other.key] = self.cache.tensors(other.base)
            results = self.train(turn, list(alike.values()))
            for (key, start), trained in zip(alike.items(), results, strict=True):
                self._keep_draft(key, trained, start)
        draft = self.drafts.get(turn.key)
        if draft is None or not draft.weights:
            raise Unable("its training diverged")
        return draft

    def _keep_draft(self, key: str, trained: Trained, start: Weights) -> None:
        """Empty if the training diverged, which must not touch the miner's other tracks."""
        sound = not trained.diverged and all(np.isfinite(t).all() for t in trained.weights.values())
        norms = update_norms(trained.weights, start) if sound else ()
        sound = sound and max(norms) < 2**63
        file = packing.pack(trained.weights if sound else {}, self.name)
        loss = trained.validation_loss if sound else None
        claims = Claims(hash_file(file), norms, None if loss is None else billionths(loss))
        self.drafts.put(key, claims, file)

    def _own_trial(self, turn: Turn, draft: Draft) -> Weights:
        """What `ArtifactCache.trial` makes of this draft, without fetching it back."""
        weights, start = draft.weights, self.cache.tensors(turn.base)
        if turn.contest.bounds is not None:
            weights = clip(weights, start, draft.claims.norms, turn.contest.bounds)
        return dilute(weights, start, calculate_dilution(turn.contest))

    def _papers(self, turn: Turn) -> dict[str, Array]:
        """Each judge's test records, less those that would void its ballot."""
        papers = {}
        for judge in committee(turn.contest, self.name):
            try:
                papers[judge] = self.cache.test_records(
                    turn.contest.proposals[judge].records or "", turn.schema, turn.task.test_records
                )
            except (BadArtifact, BadInput) as error:
                log.info("%s skips the records of %s: %s", self.name, judge, error)
        return papers

    def _publish(self, predictions: Weights) -> str:
        return self.artifacts.put(packing.dump(predictions, self.name))
