"""pocl beside its peers, on the same work in one run. `make bench` prints every ratio.

Each side runs as a process of its own. A round's time is the median of all but the first round.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import yaml

from pocl_chaincode.records import Phase
from pocl_chaincode.tables import CONTEST
from pocl_learning.data.sources import BUILT_IN, Reading, load_source
from pocl_learning.models import draft
from pocl_ledger.embedded import EmbeddedLedger

HERE = Path(__file__).parent
POCL = str(Path(sys.executable).with_name("pocl"))
FLOWER = str(HERE.parent / ".venv-flower" / "bin" / "python")
# Ray, under Flower, listens on every interface.
LOOPBACK_ONLY = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up; exec "$@"',
    "-",
]
TRAINING_GFLOP = 0.23
"""The matrix products of training `cifar-cnn` on one image."""


@dataclass
class Timing:
    whole: float
    rounds: list[float]
    memory: list[int]
    """Resident bytes of all its processes, twice a second."""

    @property
    def round(self) -> float:
        return statistics.median(self.rounds[1:])


def measure(command: Sequence[object]) -> Timing:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began, memory = time.perf_counter(), []
        process = psutil.Popen([str(word) for word in command], stdout=output, stderr=errors)
        while True:
            try:
                process.wait(0.5)
                break
            except psutil.TimeoutExpired:
                with suppress(psutil.NoSuchProcess):
                    family = [process, *process.children(recursive=True)]
                    memory.append(sum(each.memory_info().rss for each in family))
        whole = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise click.ClickException(errors.read().decode()[-3000:])
        text = output.read().decode()
    rounds = json.loads(text[text.index("{") :])["rounds"]
    return Timing(whole, [one["seconds"] for one in rounds], memory)


class Bench:
    def __init__(self, folder: Path, sources: dict[str, str], scenarios: Path | None) -> None:
        self.folder, self.sources, self.scenarios = folder, sources, scenarios
        self.run = folder / "run"

    def inputs(self, data: str, model: str) -> tuple[Path, Path]:
        """One .npz and one architecture, for both sides."""
        arrays, architecture = self.folder / f"{data}.npz", self.folder / f"{data}-{model}.json"
        if not architecture.exists():
            source = self.sources[data]
            found = load_source(source if source in BUILT_IN else Path(source), Reading(), 0)
            mixed = found.train.take(np.random.default_rng(0).permutation(len(found.train)))
            np.savez(
                arrays, x_train=mixed.x, y_train=mixed.y, x_test=found.test.x, y_test=found.test.y
            )
            config = draft(model, found.schema, 0)[0].architecture
            config["config"]["layers"][-1]["config"]["activation"] = "softmax"
            architecture.write_text(json.dumps(config))
        return arrays, architecture

    def pocl(
        self,
        data: str,
        model: str,
        miners: int | None,
        samples: int,
        rounds: int,
        *options: str,
        evaluate: bool = False,
        **more: Any,
    ) -> Timing:
        experiment = {
            "task": {"model": model, "rounds": rounds, "validation": 0, "judging": "records"},
            "data": {
                "source": str(self.inputs(data, model)[0]),
                "samples": samples,
                "evaluate": evaluate,
            },
            "miners": miners,
            **more,
        }
        file = self.folder / "experiment.yaml"
        file.write_text(yaml.safe_dump(experiment))
        shutil.rmtree(self.run, ignore_errors=True)
        return measure([POCL, "run", file, "--out", self.run, "--json", *options])

    def flower(self, data: str, model: str, *sizes: int) -> Timing:
        script = HERE / "flower_side.py"
        return measure([*LOOPBACK_ONLY, FLOWER, script, *self.inputs(data, model), *sizes])

    def training_seconds(self) -> float:
        """How long the last run's propose phases took. The rest of a round is the contest."""
        with EmbeddedLedger(self.run / "ledger.sqlite", read_only=True) as ledger:
            began = [contest.began for contest in ledger.rows(CONTEST).values()][1:]
        return statistics.median(at[Phase.REVEAL] - at[Phase.PROPOSE] for at in began) / 1000


def compare(work: str, peer: float, ours: float) -> None:
    print(f"{work}: peer {peer:.3f} s, pocl {ours:.3f} s, {peer / ours:.2f}× as fast", flush=True)


def ten_miners(bench: Bench) -> None:
    peer, ours = bench.flower("mnist", "mlp", 10, 600, 10), bench.pocl("mnist", "mlp", 10, 600, 10)
    compare("a round, dense 128, 10 miners (Flower)", peer.round, ours.round)
    compare("the whole command, 10 rounds (Flower)", peer.whole, ours.whole)
    tested = bench.pocl("mnist", "mlp", 10, 600, 10, evaluate=True)
    compare("  a round, when pocl alone also evaluates on the test set", peer.round, tested.round)
    at_home = bench.pocl("mnist", "mlp", 10, 600, 10, "--set", "task.judging=models")
    compare("  a round, when pocl judges by models", peer.round, at_home.round)


def hundred_miners(bench: Bench) -> None:
    peer, ours = bench.flower("mnist", "mlp", 100, 600, 4), bench.pocl("mnist", "mlp", 100, 600, 4)
    compare("a round, dense 128, 100 miners (Flower)", peer.round, ours.round)


def cifar(bench: Bench) -> None:
    peer = bench.flower("cifar10", "cifar-cnn", 10, 512, 4)
    ours = bench.pocl("cifar10", "cifar-cnn", 10, 512, 4)
    compare("a round, cifar-cnn, 10 miners (Flower)", peer.round, ours.round)
    training = bench.training_seconds()
    square = np.ones((4096, 4096), np.float32)
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        square @ square
        seconds.append(time.perf_counter() - began)
    peak = 2 * 4096**3 / min(seconds) / 1e9
    print(f"  training {training:.2f} s, judging and the rest {ours.round - training:.2f} s")
    print(f"  training alone is {peer.round / training:.2f}× as fast as the peer's round")
    rate = 10 * 512 * TRAINING_GFLOP / training
    print(f"  its products: {rate:.0f} GFLOP/s, {rate / peak:.0%} of BLAS's {peak:.0f}")


def scenario(bench: Bench) -> None:
    if bench.scenarios is None:
        print("scenario 29: not run; give --scenarios")
        return
    file, plan = bench.scenarios / "scenario29.json", bench.folder / "tracks.json"
    plan.write_bytes(subprocess.check_output([POCL, "tracks", file, "--rounds", "5", "--json"]))
    script = HERE / "keras_side.py"
    peer = measure([sys.executable, script, *bench.inputs("mnist", "cnn"), plan, 600, 64])
    ours = bench.pocl(
        "mnist",
        "cnn",
        None,
        600,
        5,
        "--set",
        "task.batch_size=64",
        evaluate=True,
        scenario=str(file),
    )
    compare("scenario 29, 5 rounds, whole command (Keras)", peer.whole, ours.whole)


def thousand_miners(bench: Bench) -> None:
    hundred, thousand = (bench.pocl("mnist", "mlp", miners, 60, 4) for miners in (100, 1000))
    print(
        f"a round of 1,000 miners × 60: {thousand.round:.2f} s,"
        f" {thousand.round / hundred.round:.1f}× the {hundred.round:.3f} s of 100;"
        f" peak memory {max(thousand.memory) / 1e9:.2f} GB"
    )


def long_run(bench: Bench) -> None:
    ours = bench.pocl("mnist", "mlp", 10, 600, 500)
    first, last = (statistics.median(part) for part in (ours.rounds[:50], ours.rounds[-50:]))
    early = ours.memory[int((ours.whole - sum(ours.rounds[50:])) * 2) - 1]
    print(
        f"500 rounds: {first:.3f} s a round in the first 50, {last:.3f} s in the last;"
        f" memory {early / 1e6:.0f} MB near round 50, {max(ours.memory) / 1e6:.0f} MB at most"
    )


def fabric(bench: Bench) -> None:
    embedded, real = (
        bench.pocl("mnist", "mlp", 10, 600, 20, "--ledger", kind).round
        for kind in ("embedded", "fabric")
    )
    print(f"a round on Fabric: {real:.3f} s, {real - embedded:.3f} s more than the embedded ledger")


def commands(bench: Bench) -> None:
    bench.pocl("mnist", "mlp", 10, 600, 10)
    for words in (
        ["--help"],
        ["ledger", "blocks", "--from", bench.run],
        ["ledger", "round", "--from", bench.run],
        ["tracks", bench.folder / "experiment.yaml"],
    ):
        seconds = []
        for _ in range(7):
            began = time.perf_counter()
            subprocess.run([POCL, *words], check=True, capture_output=True)
            seconds.append(time.perf_counter() - began)
        name = " ".join(word for word in words if isinstance(word, str))
        print(f"pocl {name}: {statistics.median(seconds):.2f} s")


ROWS: dict[str, Callable[[Bench], None]] = {
    row.__name__.replace("_", "-"): row
    for row in (
        ten_miners,
        hundred_miners,
        cifar,
        scenario,
        thousand_miners,
        long_run,
        fabric,
        commands,
    )
}


@click.command(help=__doc__)
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--mnist", default="mnist", help="A copy of MNIST. [default: Keras downloads it]")
@click.option("--cifar10", default="cifar10", help="Likewise for CIFAR-10.")
@click.option("--scenarios", type=Path, help="The folder of the tracks paper's scenario files.")
def main(rows: tuple[str, ...], mnist: str, cifar10: str, scenarios: Path | None) -> None:
    print(f"{len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory() as folder:
        sources = {"mnist": mnist, "cifar10": cifar10}
        bench = Bench(Path(folder), sources, scenarios and scenarios.absolute())
        for row in rows or ROWS:
            ROWS[row](bench)


if __name__ == "__main__":
    main()
