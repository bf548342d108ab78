"""From a model on the ledger to a file that plain Keras loads."""

from pathlib import Path

from pocl.ledger_source import LedgerSource
from pocl_chaincode.records import Round, Track
from pocl_chaincode.tables import TASK
from pocl_learning import models
from pocl_learning.weights import packing
from pocl_ledger.home import Home
from pocl_miner.priors import Priors, takes_prior
from pocl_network.generation.services import SERVICE_FOLDER
from pocl_network.spec.layout import Layout


def export_model(
    source: LedgerSource,
    round: Round,
    track: Track,
    path: Path,
    miner: str | None,
    folder: Path | None,
) -> str:
    """Write a track's model, with a miner's prior if that is at hand. Answer with which it is."""
    task = source.ledger.need(TASK, round.task)
    blueprint = models.read_blueprint(source.artifacts.get(task.blueprint))
    offset, kind = None, ""
    if takes_prior(source.ledger, round, track, blueprint.schema):
        kind = "It is the shared model, with no site's prior: --miner adds that site's."
        if miner:
            folders = [folder] if folder else _find_folders(source, miner)
            found = (Priors(each).find(source.ledger, round, track, miner) for each in folders)
            offset = next((each for each in found if each is not None), None)
            kind = (
                f"It is the shared model, since the prior of {miner} is not here. Export it where"
                " that miner runs, with --folder if it has a config of its own."
                if offset is None
                else f"It has the prior of {miner}, and so shows how common each class is there."
            )
    models.export(blueprint, packing.read(source.artifacts.open(track.model)), path, offset)
    return kind


def _find_folders(source: LedgerSource, miner: str) -> list[Path]:
    """Where `pocl run`, `pocl serve miner --name` and `pocl network up` put a miner's folder."""
    if source.folder:
        return [source.folder.miners / miner]
    home = Home.default_folder()
    return [home / "miners" / miner, Layout.in_home(home).node(miner) / SERVICE_FOLDER]
