"""Which of a home's wallets a submitter sends from."""

from collections.abc import Sequence

from pocl_chaincode.records import Role
from pocl_ledger.errors import Misconfigured
from pocl_ledger.home import Home
from pocl_ledger.identity import Identity


def choose_wallets(
    home: Home, url: str | None, named: Sequence[str] = ()
) -> tuple[list[Identity], list[str]]:
    """The senders, and the recipients. Only wallets send unless named: never a miner's rewards."""
    balances = {m.name: money for m, money in home.read_wallets(url) if m.role == Role.WALLET}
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
