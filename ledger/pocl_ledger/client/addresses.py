"""Addresses, and the rule that nothing leaves this machine in the clear."""

import ipaddress
from urllib.parse import urlsplit

from pocl_ledger.errors import Misconfigured


def is_loopback(host: str) -> bool:
    """Judged by spelling: a name that resolves to this machine now may not a moment later."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def split_address(address: str) -> tuple[str, int | None]:
    """The host of HOST[:PORT] in lower case, and the port. The host is "" if it is malformed."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc == address and "@" not in address and address.isprintable():
            return parts.hostname or "", parts.port
    except ValueError:
        pass
    return "", None


def check_url(url: str) -> tuple[str, str]:
    """An admin app's URL without a closing slash, and its host."""
    scheme, _, address = url.rstrip("/").partition("://")
    host, _ = split_address(address)
    if scheme not in ("http", "https") or not host:
        raise Misconfigured(f"{url[:200]!r} is not an admin app's URL: write https://HOST:PORT")
    if scheme == "http" and not is_loopback(host):
        raise Misconfigured(f"{url} is not on this machine, so it must speak TLS: use https://")
    return f"{scheme}://{address}", host
