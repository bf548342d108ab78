"""Play many rounds through the contracts on real Fabric, and then audit them over HTTP.

    python benchmarks/long_ledger.py [ROUNDS [MINERS]]

The miners hand in small random steps instead of training. The aggregator is the real one.
"""

import io
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "services"))

from admin_apps import Services

from consortium import Consortium
from pocl import audit
from pocl.documents import Document
from pocl.tasks.preparing import TaskFile, prepare_task
from pocl_aggregator.aggregator import Examination
from pocl_chaincode.calls import Propose, Reveal, commitment
from pocl_chaincode.encoding import sha256
from pocl_chaincode.records import Phase
from pocl_learning.cache import ArtifactCache
from pocl_learning.weights import packing
from pocl_learning.weights.clipping import update_norms
from pocl_ledger.artifacts import ArtifactFolder
from pocl_network.throwaway import fabric_network


class RandomWalk(Consortium):
    """Only what the aggregator opens is stored, as if the rest had been pruned."""

    def __init__(self, ledger, miners, governors, store):
        super().__init__(ledger, miners, governors=governors, winners=5)
        self.store, self.drafts, self.cache = store, {}, ArtifactCache(self._open)
        self.random = np.random.default_rng(0)

    def _open(self, digest):
        for drafted, data in self.drafts.values():
            if drafted == digest:
                self.store.put(data)
                return io.BytesIO(data)
        return self.store.open(digest)

    def answer(self, view, contest, name):
        block, self.task = view.round.block, view.task
        if contest.phase == Phase.PROPOSE:
            self.cache.turn_to(block)
            base = self.cache.tensors(contest.base.weights)
            moved = {k: t + np.float32(self.random.normal(0, 0.01)) for k, t in base.items()}
            data = packing.dump(moved, name)
            self.drafts[name] = digest, _ = sha256(data), data
            seal = commitment(name, contest.id, digest, None)
            return Propose(block, contest.id, seal, update_norms(moved, base))
        if contest.phase == Phase.REVEAL:
            return Reveal(block, contest.id, self.drafts[name][0])
        return super().answer(view, contest, name)

    def verdict(self, contest):
        return Examination(self.task, contest, self.cache).conclude(self.store)


def measure(folder, rounds, miners):
    np.savez(folder / "data.npz", x=np.random.default_rng(0).random((40, 2)), y=np.arange(40) % 2)
    file = {"task": {"rounds": rounds}, "data": {"source": "data.npz", "evaluate": False}}
    document = Document("the task", folder, file)
    prepared = prepare_task(document.convert(TaskFile), document, "long", {})
    with fabric_network(folder / "fabric") as fabric, fabric.ledger("org1", patience=30) as ledger:
        net = Services(folder, fabric=fabric, processes=True)
        store = ArtifactFolder(folder / "org1" / "artifacts")
        team = RandomWalk(ledger, miners, [net.key("org1"), net.key("org2")], store)
        team.key("a1").save(net.home.key_path("a1"))
        for artifact in prepared.artifacts:
            store.put(artifact)
        began = time.perf_counter()
        team.submit(prepared.task)
        for number in range(1, rounds + 1):
            team.start()
            while team.view.head.open:
                team.step()
            if number % 100 == 0:
                print(f"round {number}: {time.perf_counter() - began:.0f} s", file=sys.stderr)
        played = time.perf_counter()
        size = sum(
            len(v) for page in ledger.read_pages(prefixes=["contest/"]) for v in page.values()
        )
        os.environ["POCL_HOME"] = str(net.home.folder)
        with net:
            audited = time.perf_counter()
            findings = audit()
            return {
                "fault": findings.fault,
                "checked": findings.checked,
                "contests_megabytes": round(size / 1e6),
                "play_seconds": round(played - began),
                "audit_seconds": round(time.perf_counter() - audited),
                "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
            }


if __name__ == "__main__":
    sizes = [*map(int, sys.argv[1:]), *(2_000, 100)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(Path(scratch), *sizes)
    print(json.dumps(figures, indent=2))
    raise SystemExit(bool(figures["fault"]))
