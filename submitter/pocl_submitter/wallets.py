"""Which of a home's wallets a submitter sends from."""

from collections.abc import Sequence
from contextlib import suppress

from pocl_chaincode.records import Role
from pocl_chaincode.tables import MEMBER
from pocl_ledger.accounts import read_balances
from pocl_ledger.errors import Misconfigured
from pocl_ledger.home import Home
from pocl_ledger.http.endpoint import Denied
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger


def choose_wallets(
    home: Home, url: str | None, named: Sequence[str] = ()
) -> tuple[list[Identity], list[str]]:
    """The senders, and the recipients. Only wallets send unless named: never a miner's rewards."""
    balances = _read_wallets(home, url)
    senders = list(named) or [name for name, balance in balances.items() if balance]
    if not senders:
        raise Misconfigured(f"no wallet in {home.folder} has money: send some with `pocl wallet`")
    recipients = sorted({*balances, *senders})
    if len(recipients) < 2:
        raise Misconfigured(f"{home.folder} needs a second wallet: make one with `pocl wallet new`")
    if url and not named and url.rstrip("/") in home.urls and len(senders) >= len(home.urls):
        # Two organisations' transactions conflict if both spend from one wallet.
        senders = senders[home.urls.index(url.rstrip("/")) :: len(home.urls)]
    return [home.identity(name) for name in senders], recipients


def _read_wallets(home: Home, url: str | None) -> dict[str, int]:
    """If the home holds no key that may read for all, each wallet reads for itself."""
    identities = home.identities()
    with suppress(Denied), home.connect(url=url) as ledger:
        return _read(ledger, identities)
    balances: dict[str, int] = {}
    for identity in identities:
        with suppress(Denied), home.connect(identity, url) as ledger:
            balances |= _read(ledger, [identity])
    return balances


def _read(ledger: Ledger, identities: Sequence[Identity]) -> dict[str, int]:
    keys = {identity.name: identity.key for identity in identities}
    members = MEMBER.rows(ledger.read([MEMBER.key(name) for name in keys]) if keys else {})
    names = [n for n, m in members.items() if (m.role, m.key) == (Role.WALLET, keys[n])]
    return read_balances(ledger, *names) if names else {}
