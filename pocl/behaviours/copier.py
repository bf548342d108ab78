"""Do no work, and pass off another miner's hashes as one's own."""

from collections.abc import Sequence

from pocl.behaviours.forger import Forger
from pocl_chaincode.calls import Body, Predict, Propose, Reveal
from pocl_chaincode.records import Phase, Proposal
from pocl_learning.weights.tensors import Weights
from pocl_miner.turn import Turn


class Copier(Forger):
    """It copies what is judged: the predictions, or else the weights. It waits to see them.

    Where predictions are judged it commits to slight noise of its own, since a copied commitment
    would cost it the chance to predict.
    """

    trains = False

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return self.scatter(turn, start, 0.01)

    def respond(self, turn: Turn, turns: Sequence[Turn]) -> Body | None:
        block, contest = turn.block, turn.contest
        entries = [entry for _, entry in sorted(contest.proposals.items())]
        entries.sort(key=_promise)
        if contest.phase == Phase.PREDICT:
            copies = (self._copy(entry.predictions) for entry in entries if entry.predictions)
            return next((Predict(block, contest.id, copy) for copy in copies), None)
        if turn.task.sends_records:
            return super().respond(turn, turns)
        if contest.phase == Phase.PROPOSE:
            seals = (Propose(block, contest.id, e.commitment, e.norms) for e in entries)
            return next(seals, None)
        seal = contest.proposals[self.name].commitment
        originals = (entry.weights for entry in entries if entry.commitment == seal)
        return next((Reveal(block, contest.id, weights) for weights in originals if weights), None)

    def _copy(self, digest: str) -> str:
        """Only an experiment lets it read this, and so get the receipts that naming it takes."""
        return self.artifacts.put(self.artifacts.get(digest))


def _promise(entry: Proposal) -> tuple[bool, float]:
    return entry.validation_loss is None, entry.validation_loss or 0
