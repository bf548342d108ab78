"""The honest miner: it proposes, reveals, predicts and votes."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

import numpy as np

from pocl_chaincode.ballots import committee, describe_candidate, slate
from pocl_chaincode.calls import Body, Decline, Predict, Propose, Reveal, Vote, commitment
from pocl_chaincode.encoding import billionths, sha256, whole_billionths
from pocl_chaincode.records import Contest, Phase
from pocl_learning import scores
from pocl_learning.cache import ArtifactCache
from pocl_learning.data.records import Array, Records
from pocl_learning.data.splits import hold_out
from pocl_learning.errors import BadInput
from pocl_learning.judging import as_averaged, predict_each
from pocl_learning.line import Mark, mark_candidates, measure_size
from pocl_learning.trainer import Trained
from pocl_learning.weights import packing
from pocl_learning.weights.clipping import contribution, update_norms
from pocl_learning.weights.tensors import Weights
from pocl_ledger.artifacts import Artifacts, hash_file
from pocl_ledger.errors import BadArtifact, Forbidden, Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.views import RoundView
from pocl_miner.drafts import Claims, Draft, Drafts
from pocl_miner.local_data import LocalData, NoPart, Unable, derive_seed
from pocl_miner.priors import Priors
from pocl_miner.turn import Turn

log = logging.getLogger(__name__)


class Miner:
    """Answers follow from the view and the saved drafts alone, so asking twice is harmless.

    An experiment's behaviours override `train`, `predict`, `rank`, `draw_line` or `respond`.
    """

    def __init__(
        self,
        identity: Identity,
        local_data: LocalData,
        artifacts: Artifacts,
        cache: ArtifactCache,
        drafts: Drafts,
        priors: Priors | None = None,
    ) -> None:
        self.identity = identity
        self.name = identity.name
        self.local_data = local_data
        self.artifacts = artifacts
        self.cache = cache
        self.drafts = drafts
        self.priors = priors

    def answer(self, view: RoundView, contests: Sequence[Contest]) -> list[bytes]:
        """The calls that these contests await. Raises `Unavailable` if it must be tried again."""
        self.drafts.turn_to(view.round.block)
        self.cache.turn_to(view.round.block)
        own = self.identity, self.local_data, self.cache
        turns = [Turn(*own, view.round.block, view.task, contest) for contest in contests]
        bodies = filter(None, (self._respond_or_decline(turn, turns) for turn in turns))
        return [self.identity.sign(body, "", self.artifacts.receipts(body)) for body in bodies]

    def respond(self, turn: Turn, turns: Sequence[Turn]) -> Body | None:
        """The answer in one contest. `turns` are all that await the miner now."""
        block, contest = turn.block, turn.contest
        if contest.phase == Phase.VOTE:
            ranking = self.rank(turn)
            below = self.draw_line(turn, ranking) if contest.terms.credit else 0
            return Vote(block, contest.id, ranking, below)
        draft = self._draft(turn, turns)
        if contest.phase == Phase.PROPOSE:
            return self._propose(turn, draft)
        if contest.phase == Phase.REVEAL:
            return self._reveal(turn, draft)
        candidate = describe_candidate(contest, self.name)
        model = self.cache.dilute(as_averaged(draft.weights, turn.start, candidate), candidate)
        predictions = self.predict(turn, model, self._read_judge_records(turn))
        return Predict(block, contest.id, self.artifacts.put(packing.dump(predictions, self.name)))

    def train(self, turn: Turn, starts: Sequence[Weights]) -> list[Trained]:
        """Train from each start on the same data, with randomness that no other miner affects."""
        split_seed = derive_seed(turn.task.seed, self.name)
        train, validation = hold_out(turn.records, turn.training.validation, split_seed)
        seed = derive_seed(turn.task.seed, self.name, turn.contest.step)
        return turn.trainer.train(starts, train, validation, seed, turn.offset)

    def predict(self, turn: Turn, weights: Weights, judge_records: dict[str, Array]) -> Weights:
        """Answer each judge's test records with the model that it is judged on."""
        return predict_each(turn.trainer, weights, judge_records)

    def rank(self, turn: Turn) -> tuple[str, ...]:
        """Order the candidates by their loss on this miner's labels, the marked ones last."""
        assessed = self._assess(turn)
        return tuple(sorted(assessed, key=assessed.__getitem__))

    def draw_line(self, turn: Turn, ranking: Sequence[str]) -> int:
        """How many at the end of the ranking are below the line."""
        assessed = self._assess(turn)
        marked = takewhile(lambda name: assessed[name][0] != Mark.FAIR, reversed(ranking))
        return min(len(list(marked)), len(ranking) // 2)

    def _assess(self, turn: Turn) -> dict[str, tuple[Mark, float]]:
        if turn.assessed is None:
            contest, test = turn.contest, self._test_records(turn)
            if not len(test):
                raise Unable("none of its records lies in the task's range")
            losses = {name: self._losses(turn, name) for name in slate(contest, self.name)}
            marks = dict.fromkeys(losses, Mark.FAIR)
            with np.errstate(over="ignore", invalid="ignore"):
                if contest.terms.credit and contest.bounds:
                    unchanged = turn.trainer.predict(turn.start, test.x)
                    before = scores.losses(turn.schema, unchanged, test.y, turn.offset)
                    marks = mark_candidates(
                        {name: before - after for name, after in losses.items()},
                        {
                            n: measure_size(contest.proposals[n].norms, contest.bounds)
                            for n in losses
                        },
                    )
                turn.assessed = {name: (marks[name], losses[name].mean()) for name in losses}
        return turn.assessed

    def _losses(self, turn: Turn, candidate: str) -> Array:
        """On each test record. They are infinite for a candidate that cannot be judged."""
        test, sent = self._test_records(turn), turn.contest.proposals[candidate].predictions
        try:
            if sent is None:
                model = self.cache.judged(describe_candidate(turn.contest, candidate))
                predictions = turn.trainer.predict(model, test.x)
            else:
                predictions = self.cache.tensors(sent).get(self.name, np.empty(0))
        except (BadArtifact, BadInput) as error:
            log.info("%s ranks %s last: %s", self.name, candidate, error)
            return np.full(len(test), math.inf)
        return scores.losses(turn.schema, predictions, test.y, turn.offset)

    def _respond_or_decline(self, turn: Turn, turns: Sequence[Turn]) -> Body | None:
        try:
            return self.respond(turn, turns)
        except (Unavailable, Forbidden, OSError):
            raise
        except Exception as error:
            # Only the miner's own log may see the cause: it can quote a record.
            is_safe = isinstance(error, Unable | BadArtifact)
            reason = str(error) if is_safe else "it failed; see its log"
            cause = error.__cause__ if is_safe else error
            details = f" ({cause})" if cause else ""
            log.warning("%s declines a contest: %s%s", self.name, reason, details)
            return Decline(turn.block, turn.contest.id, reason, isinstance(error, NoPart))

    def _propose(self, turn: Turn, draft: Draft) -> Propose:
        if self.priors and turn.offset is not None:
            self.priors.keep(turn.task, turn.withheld, turn.offset)
        claims, seal = draft.claims, self._commit(turn, draft, self._pack_test_records(turn))
        change = whole_billionths(contribution(draft.weights, turn.start))
        return Propose(
            turn.block, turn.contest.id, seal, claims.norms, claims.validation_loss, change
        )

    def _reveal(self, turn: Turn, draft: Draft) -> Reveal:
        records = self._pack_test_records(turn)
        if self._commit(turn, draft, records) != turn.contest.proposals[self.name].commitment:
            raise Unable("its data changed after it proposed")
        with packing.pack(draft.weights, self.name) as file:
            weights = self.artifacts.put(file)
        stored = self.artifacts.put(records) if records else None
        return Reveal(turn.block, turn.contest.id, weights, stored)

    def _commit(self, turn: Turn, draft: Draft, records: bytes | None) -> str:
        hashes = draft.claims.weights_hash, sha256(records) if records else None
        return commitment(self.name, turn.contest.id, *hashes)

    def _test_records(self, turn: Turn) -> Records:
        if turn.data_key not in self.drafts.test_records:
            self.drafts.test_records[turn.data_key] = turn.draw_test_records()
        return self.drafts.test_records[turn.data_key]

    def _pack_test_records(self, turn: Turn) -> bytes | None:
        """Without their labels, and only if the task sends them."""
        if not turn.task.sends_records:
            return None
        return packing.dump({"x": self._test_records(turn).x}, self.name)

    def _read_judge_records(self, turn: Turn) -> dict[str, Array]:
        """Each judge's test records, less those that would void its ballot."""
        found = {}
        for judge in committee(turn.contest, self.name):
            try:
                found[judge] = self.cache.test_records(
                    turn.contest.proposals[judge].records or "", turn.schema, turn.task.test_records
                )
            except (BadArtifact, BadInput) as error:
                log.info("%s skips the records of %s: %s", self.name, judge, error)
        return found

    def _draft(self, turn: Turn, turns: Sequence[Turn]) -> Draft:
        """Train if need be, together with the miner's other tracks that use the same data."""
        if self.drafts.get(turn.key) is None:
            starts = {turn.key: turn.start}
            for other in turns:
                is_alike = other.data_key == turn.data_key and other.contest.phase == Phase.PROPOSE
                if is_alike and self.drafts.get(other.key) is None:
                    # Another track's trouble is for that track's turn.
                    with suppress(BadArtifact, BadInput):
                        starts[other.key] = other.start
            results = self.train(turn, list(starts.values()))
            for (key, start), trained in zip(starts.items(), results, strict=True):
                self._keep_draft(key, trained, start)
        draft = self.drafts.get(turn.key)
        if draft is None or not draft.weights:
            raise Unable("its training diverged")
        return draft

    def _keep_draft(self, key: str, trained: Trained, start: Weights) -> None:
        """Empty if the training diverged, which must not touch the miner's other tracks."""
        sound = not trained.diverged and all(np.isfinite(t).all() for t in trained.weights.values())
        file = packing.pack(trained.weights if sound else {}, self.name)
        norms = update_norms(trained.weights, start) if sound else ()
        loss = trained.validation_loss if sound else None
        claims = Claims(hash_file(file), norms, None if loss is None else billionths(loss))
        self.drafts.put(key, claims, file)
