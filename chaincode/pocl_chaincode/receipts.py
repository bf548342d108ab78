"""Receipts: an organisation's signed word that a member stored an artifact with it.

A call names only artifacts that a majority have signed for, to its sender. So the sender had the
bytes, and no minority can lose them.
"""

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from pocl_chaincode.calls import SIGNATURE, Body, Call, Predict, Report, Reveal, SubmitTask
from pocl_chaincode.encoding import encode
from pocl_chaincode.state import Busy, State
from pocl_chaincode.tables import MEMBER, NETWORK
from pocl_chaincode.words import Why


def receipt_message(network: str, member: str, artifact: str) -> bytes:
    """What an organisation's governor signs. It is not JSON, so it cannot pass for a call."""
    return b"pocl receipt 1\n" + encode([network, member, artifact])


def find_artifacts(body: Body) -> list[str]:
    """The artifacts that a call names."""
    named: tuple[str | None, ...] = ()
    match body:
        case SubmitTask(task):
            named = task.blueprint, task.weights, task.test_set, task.dealt_artifact
        case Reveal():
            named = body.weights, body.records
        case Predict():
            named = (body.predictions,)
        case Report():
            named = body.verdict.model, body.verdict.method_state
    return [artifact for artifact in named if artifact]


def check_receipts(state: State, call: Call) -> None:
    """Too few is not final, since a governor may have been replaced after it signed."""
    for artifact in find_artifacts(call.body):
        signers = find_signers(state, call.sender, artifact, call.receipts.get(artifact, {}))
        organisations = len(state.need(NETWORK).governors)
        if 2 * len(signers) <= organisations:
            raise Busy(
                Why.TOO_FEW_RECEIPTS,
                receipts=len(signers),
                organisations=organisations,
                name=call.sender,
                artifact=artifact,
            )


def find_signers(state: State, member: str, artifact: str, receipts: dict[str, bytes]) -> list[str]:
    """The organisations whose present governors signed these receipts."""
    network = state.need(NETWORK)
    governors = state.get_many(MEMBER, list(network.governors.values()))
    message = receipt_message(network.name, member, artifact)
    return [
        organisation
        for organisation, governor in network.governors.items()
        if _is_signed(message, receipts.get(organisation, b""), governors[governor].key)
    ]


def _is_signed(message: bytes, signature: bytes, key: str) -> bool:
    try:
        return len(signature) == SIGNATURE and bool(
            crypto_sign_open(signature + message, bytes.fromhex(key))
        )
    except BadSignatureError:
        return False
