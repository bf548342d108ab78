"""Trying again while the ledger, or the way to it, is unavailable."""

import tenacity

from pocl_ledger.errors import SlowDown, Unavailable

THROTTLED_SECONDS = 30
"""How long a caller goes on obeying an admin app that asks for pauses."""


def patiently(
    seconds: float, first_pause: float = 0.002, longest_pause: float = 0.2
) -> tenacity.Retrying:
    """`patiently(3)(function, *arguments)` rides out an outage of up to 3 s, in doubling pauses."""
    doubling = tenacity.wait_exponential(multiplier=first_pause, max=longest_pause)

    def wait(state: tenacity.RetryCallState) -> float:
        return max(doubling(state), _asked_pause(state) or 0)

    def stop(state: tenacity.RetryCallState) -> bool:
        limit = seconds if _asked_pause(state) is None else THROTTLED_SECONDS
        return tenacity.stop_before_delay(limit)(state)

    retry = tenacity.retry_if_exception_type(Unavailable)
    return tenacity.Retrying(retry=retry, wait=wait, stop=stop, reraise=True)


def _asked_pause(state: tenacity.RetryCallState) -> float | None:
    error = state.outcome and state.outcome.exception()
    return error.seconds if isinstance(error, SlowDown) else None
