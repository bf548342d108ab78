"""Take running Fabric nodes to where they endorse calls. What is already done is skipped."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import TypeVar

from pocl_ledger.errors import Unavailable
from pocl_ledger.fabric.ledger import FabricLedger
from pocl_ledger.retrying import patiently
from pocl_network.errors import NetworkError
from pocl_network.fabric.operator import Operator
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import Plan

T = TypeVar("T")

_STEP_SECONDS = 90


def wait_for(
    step: Callable[..., T], *arguments: object, watch: Callable[[], None] = lambda: None
) -> T:
    """Try a step until it works. `watch` raises if waiting has become useless."""

    def attempt() -> T:
        watch()
        return step(*arguments)

    try:
        return patiently(_STEP_SECONDS)(attempt)
    except Unavailable as error:
        raise NetworkError(
            f"the network was not ready after {_STEP_SECONDS} s: {error}. See its logs, and check "
            "that a majority of organisations are up and can reach each other"
        ) from None


def deploy(
    plan: Plan,
    layout: Layout,
    organisations: Sequence[str],
    version: str,
    watch: Callable[[], None] = lambda: None,
) -> bool:
    """Join the channel and approve a version. False if it awaits other organisations' approval."""
    with ExitStack() as stack:
        operators = {
            name: stack.enter_context(closing(Operator(layout.operator(name))))
            for name in organisations
        }
        for name, operator in operators.items():
            for orderer in plan.all("orderer", name):
                wait_for(operator.join_orderer, orderer, watch=watch)
        for operator in operators.values():
            wait_for(operator.join_peer, watch=watch)
            wait_for(operator.install, watch=watch)
        for operator in operators.values():
            wait_for(operator.approve, version, watch=watch)
        if not wait_for(operators[organisations[-1]].commit, version, watch=watch):
            return False
    for name in organisations:
        with FabricLedger(layout.operator(name), patience=0) as ledger:
            wait_for(ledger.probe, watch=watch)
    return True
