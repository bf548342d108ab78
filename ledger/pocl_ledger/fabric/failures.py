"""What a peer's errors mean to a caller."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from fabric_protos.gateway.gateway_pb2 import ErrorDetail
from grpc_status import rpc_status

from pocl_chaincode.functions import REFUSED
from pocl_ledger.errors import Conflict, LedgerError, Unavailable


@contextmanager
def translated(action: str) -> Iterator[None]:
    """Raise a gRPC error as one of ours, with each peer's reason."""
    try:
        yield
    except grpc.RpcError as error:
        reasons = _reasons(error)
        message = f"cannot {action}: {reasons}"
        if f"chaincode response {REFUSED}," in reasons:
            raise LedgerError(message) from None
        # Endorsers differ when one has yet to commit a Fabric block that the other has.
        if "ProposalResponsePayloads do not match" in reasons:
            raise Conflict(message) from None
        raise Unavailable(message) from None


def _reasons(error: Any) -> str:
    status = rpc_status.from_call(error)
    details = [ErrorDetail.FromString(packed.value) for packed in status.details] if status else []
    each = [f"{detail.msp_id} at {detail.address}: {detail.message}" for detail in details]
    return "; ".join(each) or str(error.details())
