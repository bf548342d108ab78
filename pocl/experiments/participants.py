"""An experiment's participants: their keys, their data, and the calls that enrol them."""

import hashlib
import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pocl.behaviours import find_behaviour
from pocl.experiments.experiment import RESERVED, Experiment, MinerEntry
from pocl.tasks.preparing import Prepared
from pocl_aggregator.aggregator import Aggregator
from pocl_chaincode.calls import AddRule, Found, Transfer
from pocl_chaincode.encoding import MONEY, digest, encode
from pocl_chaincode.records import Contest, Deadlines, Role, Settings
from pocl_learning.cache import ArtifactCache
from pocl_learning.data.records import Records
from pocl_learning.data.segments import withhold
from pocl_learning.data.sources import Reading, load_own
from pocl_learning.errors import BadInput
from pocl_learning.prior import site_offset
from pocl_ledger.artifacts import Artifacts, Receipted, sign_submission
from pocl_ledger.identity import Identity
from pocl_miner.drafts import Drafts
from pocl_miner.local_data import LocalData, deal_shares
from pocl_miner.miner import Miner
from pocl_miner.priors import Priors

NETWORK = "experiment"
ORGANISATIONS = ("org1", "org2")
WALLETS = 4
_UNLIMITED = 2**62


class MemberStore(Receipted):
    """A run's artifacts as one member sees them. The governors sign for whatever it stores."""

    def __init__(self, artifacts: Artifacts, member: str, governors: list[Identity]) -> None:
        super().__init__()
        self._artifacts = artifacts
        self._member = member
        self._governors = dict(zip(ORGANISATIONS, governors, strict=True))

    def open(self, digest: str) -> IO[bytes]:
        return self._artifacts.open(digest)

    def _hand_in(self, digest: str, file: IO[bytes], lasting: bool) -> dict[str, bytes]:
        self._artifacts._keep(digest, file, lasting)
        return {
            name: key.sign_receipt(self._member, digest) for name, key in self._governors.items()
        }


@dataclass(frozen=True)
class MinerSetup:
    """All that makes one miner, in a form that can travel to another process."""

    entry: MinerEntry
    identity: Identity
    records: Records
    behaviour: type[Miner]
    governors: list[Identity]

    def make_miner(self, artifacts: Artifacts, cache: ArtifactCache) -> Miner:
        private = self.entry.data is not None and not self.entry.share_records
        local_data = LocalData(lambda *_: self.records, self.entry.segments, private)
        store = MemberStore(artifacts, self.identity.name, self.governors)
        return self.behaviour(self.identity, local_data, store, cache, Drafts())


class Participants:
    """Keys follow from the seed, so a run can be repeated and resumed. They guard nothing."""

    def __init__(self, experiment: Experiment, prepared: Prepared) -> None:
        self._experiment = experiment
        self.task = prepared.task
        self._schema = prepared.dataset.schema
        self._priors_kept: set[tuple[str, tuple[str, ...]]] = set()
        self.governors = [self._identity(RESERVED + name) for name in ORGANISATIONS]
        self._aggregator = self._identity(RESERVED + "aggregator")
        self._wallets = [self._identity(f"{RESERVED}wallet{n + 1}") for n in range(WALLETS)]
        shares = {}
        if any(entry.data is None for entry in experiment.miners):
            try:
                shares = deal_shares(prepared.dataset.train, prepared.dealing, prepared.task)
            except BadInput as error:
                experiment.document.refuse("data", str(error))
        self.miners = {
            entry.name: self._set_up(f"miners[{index}]", entry, shares, prepared)
            for index, entry in enumerate(experiment.miners)
        }

    def fingerprint(self) -> str:
        whole = hashlib.sha256(encode((self.task, self._experiment.rules)))
        for setup in self.miners.values():
            whole.update(setup.records.x.tobytes())
            whole.update(setup.records.y.tobytes())
        return whole.hexdigest()

    def keep_priors(self, folder: Path, contests: Iterable[Contest]) -> None:
        """What a miner on a network does for itself. These may be on hosts that are soon gone."""
        parts = {
            (name, contest.roster[name])
            for contest in contests
            if contest.terms.local_prior and self._schema.prior
            for name in contest.proposals
        }
        for name, withheld in parts - self._priors_kept:
            setup = self.miners[name]
            records = withhold(
                setup.records, [setup.entry.segments[s] for s in withheld], self._schema
            )
            if (offset := site_offset(self._schema, records.y)) is not None:
                Priors(folder / name).keep(self.task, withheld, offset)
        self._priors_kept |= parts

    def make_aggregator(self, artifacts: Artifacts, cache: ArtifactCache) -> Aggregator:
        store = MemberStore(artifacts, self._aggregator.name, self.governors)
        return Aggregator(self._aggregator, store, cache)

    def submit_task(self, artifacts: Artifacts, contents: Iterable[bytes]) -> bytes:
        """Store the task's artifacts, and answer with the call that queues it."""
        store = MemberStore(artifacts, self.governors[0].name, self.governors)
        return sign_submission(store, self.governors[0], self.task, contents)

    def founding_calls(self, submission: bytes | None) -> list[bytes]:
        """The network, its task and the rules. Sending them again changes nothing."""
        section = self._experiment.file.task
        members = [
            *(
                g.member(Role.GOVERNOR, o)
                for g, o in zip(self.governors, ORGANISATIONS, strict=True)
            ),
            self._aggregator.member(Role.AGGREGATOR),
            *(wallet.member(Role.WALLET) for wallet in self._wallets),
            *(
                p.identity.member(Role.MINER, None, p.entry.attributes)
                for p in self.miners.values()
            ),
        ]
        settings = Settings(
            winners=section.winners,
            deadlines=Deadlines(*[section.deadline] * len(Deadlines.__struct_fields__)),
            reward_rate=round(section.reward_rate * MONEY),
            protocol=section.protocol,
            max_tracks=_UNLIMITED,
            max_deep_rules=_UNLIMITED,
            max_pool=_UNLIMITED,
        )
        balances = {wallet.name: 1_000_000 * MONEY for wallet in self._wallets}
        rules = self._experiment.rules
        return [
            self.governors[0].sign(Found(tuple(members), settings, balances), nonce=""),
            *([submission] if submission else []),
            *(self.miners[name].identity.sign(AddRule(rule), nonce="") for name, rule in rules),
        ]

    def transfer_calls(self, block: int) -> list[bytes]:
        """The same for a block each time, so a resumed run repeats none."""
        draw = random.Random(f"{self.task.seed} {block}")
        calls = []
        for number in range(self._experiment.file.transfers):
            sender, recipient = draw.sample(self._wallets, 2)
            transfer = Transfer(recipient.name, draw.randint(1, 100) * MONEY // 100)
            calls.append(sender.sign(transfer, nonce=f"{block}.{number}"))
        return calls

    def _identity(self, name: str) -> Identity:
        return Identity(NETWORK, name, bytes.fromhex(digest(self._experiment.file.seed, name)))

    def _set_up(
        self, place: str, entry: MinerEntry, shares: dict[str, Records], prepared: Prepared
    ) -> MinerSetup:
        document, schema = self._experiment.document, prepared.dataset.schema
        key = "behaviour"
        try:
            behaviour = find_behaviour(entry.behaviour)
            key = "data"
            if entry.data is None:
                records = shares[entry.name]
            else:
                reading = Reading(**entry.reading_options)
                records = load_own(document.locate(entry.data), schema, reading)
            for name, segment in entry.segments.items():
                key = f"segments.{name}"
                withhold(records, [segment], schema)
        except BadInput as error:
            document.refuse(f"{place}.{key}", str(error))
        return MinerSetup(entry, self._identity(entry.name), records, behaviour, self.governors)
