"""`$POCL_HOME`: how this machine reaches a network, and the keys that it holds there.

    home.json       the network's name and its admin apps
    ca.crt          the certificates that vouch for the admin apps, if they speak TLS
    keys/NAME.key   one for each member

Whatever else lies there belongs to the command that wrote it.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from pocl_chaincode.encoding import Name, Record, encode
from pocl_chaincode.records import Member, Role
from pocl_chaincode.tables import HEAD, MEMBER
from pocl_ledger.accounts import read_balances
from pocl_ledger.errors import Denied, LedgerError, Misconfigured
from pocl_ledger.files import write_file
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger

if TYPE_CHECKING:
    # Loading `requests` would add half to the time of a command that only reads a run's folder.
    from pocl_ledger.client.ledger import HttpLedger

FORMAT = 1


class _Version(msgspec.Struct):
    format: int


class _HomeFile(Record, frozen=True):
    format: int
    network: Name
    urls: tuple[str, ...]
    reader: Name | None = None


@dataclass(frozen=True)
class Home:
    folder: Path
    network: str
    urls: tuple[str, ...]
    """The admin apps, in the order in which they are tried."""
    reader: str | None = None
    """Whose key is tried first when a command reads as nobody in particular."""

    @staticmethod
    def default_folder() -> Path:
        return Path(os.environ.get("POCL_HOME") or ".pocl").expanduser().absolute()

    @classmethod
    def find(cls, folder: Path | None = None) -> Self:
        folder = folder or cls.default_folder()
        path = folder / "home.json"
        try:
            text = path.read_bytes()
            if msgspec.json.decode(text, type=_Version).format > FORMAT:
                raise Misconfigured(f"{path} was written by a newer pocl: upgrade to read it")
            saved = msgspec.json.decode(text, type=_HomeFile)
        except (FileNotFoundError, NotADirectoryError):
            raise Misconfigured(
                f"there is no network in {folder}: start one with `pocl network up`,"
                " join one with `pocl member`, or set POCL_HOME"
            ) from None
        except (OSError, msgspec.DecodeError) as error:
            raise Misconfigured(f"cannot read {path}: {error}") from None
        return cls(folder, saved.network, saved.urls, saved.reader)

    @classmethod
    def create(
        cls,
        folder: Path,
        network: str,
        urls: Sequence[str],
        *,
        ca: bytes | None = None,
        reader: str | None = None,
    ) -> Self:
        """Write a home, or give this network's home new addresses. Its keys stay."""
        if (folder / "home.json").exists() and (other := cls.find(folder).network) != network:
            raise Misconfigured(f"{folder} belongs to network {other}: set POCL_HOME to another")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if ca is not None:
            write_file(folder / "ca.crt", ca)
        saved = _HomeFile(FORMAT, network, tuple(urls), reader)
        write_file(folder / "home.json", msgspec.json.format(encode(saved)) + b"\n")
        return cls(folder, network, saved.urls, reader)

    @classmethod
    def join(cls, urls: Sequence[str], ca: Path | None = None, folder: Path | None = None) -> Self:
        """Make a home for a network that runs elsewhere. An admin app tells its name."""
        from pocl_ledger.client.ledger import HttpLedger

        with HttpLedger(urls, ca=ca) as ledger:
            network = ledger.health().network
        certificates = ca.read_bytes() if ca else None
        return cls.create(folder or cls.default_folder(), network, urls, ca=certificates)

    @property
    def ca(self) -> Path | None:
        path = self.folder / "ca.crt"
        return path if path.exists() else None

    def key_path(self, name: str) -> Path:
        try:
            return self.folder / "keys" / f"{msgspec.convert(name, Name)}.key"
        except msgspec.ValidationError:
            raise Misconfigured(
                f"{name[:80]!r} is not a name: use up to 64 letters, digits, dots, dashes"
                " and underscores"
            ) from None

    def names(self) -> list[str]:
        return sorted(path.stem for path in (self.folder / "keys").glob("*.key"))

    def identity(self, name: str) -> Identity:
        path = self.key_path(name)
        if not path.exists():
            held = ", ".join(self.names()[:20]) or "none"
            raise Misconfigured(f"there is no key for {name} in {path.parent}; it holds {held}")
        identity = Identity.load(path)
        if (identity.network, identity.name) != (self.network, name):
            raise LedgerError(f"{path} is the key of {identity.name} in {identity.network}")
        return identity

    def held_keys(self, ledger: Ledger, *roles: Role) -> list[Identity]:
        """The keys here of current members with one of some roles, the first role first."""
        members = ledger.get_many(MEMBER, self.names()).values()
        found = [m.name for role in roles for m in members if m.role == role and not m.removed]
        if not found:
            wanted = " or ".join(f"{'an' if role[0] in 'aeiou' else 'a'} {role}" for role in roles)
            raise Misconfigured(f"this takes the key of {wanted}, and {self.folder} has none")
        return [self.identity(name) for name in found]

    def new_identity(self, name: str) -> Identity:
        """Make a key and save it. It is nobody's on the ledger until a call claims the name."""
        path = self.key_path(name)
        if path.exists():
            raise Misconfigured(f"{path} already holds a key: choose another name")
        identity = Identity(self.network, name)
        identity.save(path)
        return identity

    def connect(self, identity: Identity | None = None, url: str | None = None) -> "HttpLedger":
        """A `Ledger`, with `Artifacts` as its `.artifacts`. Nothing is sent until it is used.

        Without an identity it reads with whichever of the home's keys is allowed to. A `url` of
        the home's is tried first, and any other is tried alone.
        """
        from pocl_ledger.client.ledger import HttpLedger

        urls = self.urls
        if url:
            url = url.rstrip("/")
            urls = (url, *(other for other in urls if other != url)) if url in urls else (url,)
        names = () if identity else sorted(self.names(), key=lambda name: name != self.reader)
        keys = [identity] if identity else map(self.identity, names)
        return HttpLedger(urls, keys, ca=self.ca)

    def read_wallets(self, url: str | None = None) -> list[tuple[Member, int]]:
        """The members whose keys are here, with their balances.

        If no key may read for all, each reads for itself.
        """
        if not (identities := list(map(self.identity, self.names()))):
            return []
        with suppress(Denied), self.connect(url=url) as ledger:
            # Each key is tried on this small read, and not on the large one.
            ledger.read([HEAD.key()])
            return _read_wallets(ledger, identities)
        wallets = []
        for identity in identities:
            with suppress(Denied), self.connect(identity, url) as ledger:
                wallets += _read_wallets(ledger, [identity])
        return wallets


def _read_wallets(ledger: Ledger, identities: Sequence[Identity]) -> list[tuple[Member, int]]:
    keys = {identity.name: identity.key for identity in identities}
    members = ledger.get_many(MEMBER, keys)
    balances = read_balances(ledger, *keys)
    return [
        (member, balances[name]) for name, member in members.items() if member.key == keys[name]
    ]
