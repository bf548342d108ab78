"""Several organisations' admin apps, any of which will do."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from pocl_ledger.client.endpoint import Endpoint
from pocl_ledger.errors import Denied, Forbidden, Misconfigured, SlowDown, Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.retrying import patiently

log = logging.getLogger(__name__)

T = TypeVar("T")

RETURN_SECONDS = 60
"""How long a client stays with a stand-in before it tries its first choice again."""


class Admins:
    """Chooses the admin app that a request goes to, and the key that signs it."""

    def __init__(
        self, urls: Sequence[str], keys: Iterable[Identity], ca: Path | None, patience: float
    ) -> None:
        if not urls:
            raise Misconfigured("give the URL of at least one admin app")
        self.patiently = patiently(patience, first_pause=0.05, longest_pause=1)
        self._endpoints = [Endpoint(url, ca) for url in urls]
        self._keys: list[Identity] = []
        self._best: Identity | None = None
        self._untried = iter(keys)
        self._loading = threading.Lock()
        self._current = self._endpoints[0], 0.0

    def in_order(self) -> list[Endpoint]:
        current, since = self._current
        first = current if time.monotonic() - since < RETURN_SECONDS else self._endpoints[0]
        return sorted(self._endpoints, key=lambda endpoint: endpoint is not first)

    def ask_any(self, attempt: Callable[[Endpoint], T]) -> T:
        """The answer of the first admin app that is there."""
        return self.patiently(lambda: self._ask_in_turn(attempt))

    def ask_signed(self, attempt: Callable[[Endpoint, Identity], T]) -> T:
        return self.ask_any(lambda endpoint: self.with_key(partial(attempt, endpoint)))

    def with_key(self, attempt: Callable[[Identity], T]) -> T:
        """Use the first key whose role allows it, and try that one first next time."""
        refusal: Forbidden | None = None
        for key in self._each_key():
            try:
                answer = attempt(key)
            except Denied as error:
                refusal = refusal or error
                continue
            self._best = key
            return answer
        raise refusal or Forbidden("this takes a member's key: make one with `pocl member`")

    def close(self) -> None:
        for endpoint in self._endpoints:
            endpoint.close()

    def _each_key(self) -> Iterator[Identity]:
        """A home may hold thousands, so each is loaded only when those before it have failed."""
        if best := self._best:
            yield best
        for at in itertools.count():
            with self._loading:
                if at == len(self._keys):
                    self._keys += itertools.islice(self._untried, 1)
            if at == len(self._keys):
                return
            if self._keys[at] is not best:
                yield self._keys[at]

    def _ask_in_turn(self, attempt: Callable[[Endpoint], T]) -> T:
        failures = []
        refusal: Forbidden | None = None
        for endpoint in self.in_order():
            try:
                answer = attempt(endpoint)
            except SlowDown:
                # Turning to the others would only spread the load that this one has refused.
                raise
            except Unavailable as error:
                failures.append(str(error))
                continue
            except Forbidden as error:
                # One organisation's wrong clock, or its ill will, must not lock a member out.
                refusal = refusal or error
                failures.append(f"{endpoint.url}: {error}")
                continue
            if failures or endpoint is not self._current[0]:
                self._current = endpoint, time.monotonic()
                log.info("turned to %s", "; ".join([endpoint.url, *failures]))
            return answer
        raise refusal or Unavailable("; ".join(failures))
