"""Reach a peer's verdict on each transaction again, since nobody signs the peer's own.

A peer first checks all of a block's transactions against the state before the block: their form,
signatures and ids. It then takes those that passed in turn, and drops each that read a stale key.

Some verdicts rest on what we do not follow: a range of keys that was scanned, a policy set on a
single key, or a peer's own storage. There the peer's verdict stands, but only for a transaction
that is no batch and changes nothing public. The private keys that it wrote are in doubt from then.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from fabric_protos.common import common_pb2 as common
from fabric_protos.common.configtx_pb2 import ConfigEnvelope
from fabric_protos.peer.lifecycle.chaincode_definition_pb2 import ChaincodeValidationInfo
from fabric_protos.peer.lifecycle.db_pb2 import StateData
from fabric_protos.peer.proposal_pb2 import ChaincodeHeaderExtension
from google.protobuf.message import DecodeError

from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.decoding import decode
from pocl_ledger.fabric.evidence.configuration import reconfigure
from pocl_ledger.fabric.evidence.consortium import Consortium, policy_at
from pocl_ledger.fabric.transaction import Key, KeyAccess, Transaction, Version

_LIFECYCLE = "_lifecycle"
_OWN_COLLECTION = "_implicit_org_"
_CHAINCODE_NAME = re.compile(r"[\w-]+")
"""A read under any other name may reach what a peer stores beside the chaincodes' keys."""

_Table = tuple[str, str]
"""A chaincode, and a private collection of its keys or "" for the public ones."""


class Validator:
    """What a peer knows between two blocks: the keys' versions, the ids used, the policies."""

    def __init__(self, genesis: Transaction) -> None:
        if genesis.header.type != common.CONFIG:
            raise BadEvidence("it does not configure a channel")
        self.consortium = Consortium(decode(ConfigEnvelope, genesis.payload.data).config)
        self._channel: str = genesis.header.channel_id
        self._policies = {_LIFECYCLE: policy_at("/Channel/Application/LifecycleEndorsement")}
        self._versions: dict[_Table, dict[Key, Version]] = defaultdict(dict)
        self._doubtful: dict[_Table, set[Key]] = defaultdict(set)
        self._ids = {genesis.header.tx_id}

    def check_block(self, number: int, marked: Sequence[tuple[Any, bool]]) -> list[Transaction]:
        """Of a block's envelopes with the peer's verdicts, the endorsed ones that took effect.

        Raises `BadEvidence` where the peer's verdict is not ours: if it counted a transaction that
        fails a check, or dropped one that passes them all.
        """
        valid: list[Transaction] = []
        used: set[str] = set()
        passed: set[str] = set()
        written: dict[_Table, set[Key]] = defaultdict(set)
        for place, (envelope, marked_valid) in enumerate(marked):
            try:
                transaction = Transaction(envelope)
                # For later blocks, even an invalid transaction uses up its id.
                used.add(transaction.id)
                self._check_header(transaction)
                if transaction.header.type != common.CONFIG:
                    self._check_endorsed(transaction)
                    self._check_new(transaction.header.tx_id, passed)
                    self._doubt_unusual(transaction)
                    self._check_reads(transaction, written)
            except (BadEvidence, DecodeError):
                if marked_valid:
                    raise
                continue
            if transaction.header.type == common.CONFIG:
                self._configure(transaction, alone=len(marked) == 1)
            elif self._is_doubtful(transaction):
                self._doubt(transaction)
                continue
            else:
                self._write(transaction, (number, place), written)
                valid.append(transaction)
            if not marked_valid:
                raise BadEvidence("a valid transaction is marked as invalid")
        for transaction in valid:
            self._policies.update(_definitions(transaction))
        self._ids |= used
        return valid

    def _check_header(self, transaction: Transaction) -> None:
        header, sender = transaction.header, transaction.sender
        if header.type not in (common.ENDORSER_TRANSACTION, common.CONFIG):
            raise BadEvidence("a transaction is of a kind that peers do not take")
        if header.channel_id != self._channel:
            raise BadEvidence("a transaction is for another channel")
        if header.epoch or not sender.nonce:
            raise BadEvidence("a transaction has an epoch, or no nonce")
        self.consortium.check_created(sender.creator, transaction.envelope)

    def _configure(self, transaction: Transaction, *, alone: bool) -> None:
        """A peer halts at a bad configuration, so no verdict excuses one."""
        if not alone:
            raise BadEvidence("a configuration shares it with other transactions")
        proposed = decode(ConfigEnvelope, transaction.payload.data)
        self.consortium = reconfigure(self.consortium, self._channel, proposed)

    def _check_endorsed(self, transaction: Transaction) -> None:
        _check_proposal(transaction)
        chaincode = _invoked(transaction)
        changing = [each for each in transaction.accesses if each.writes or each.unusual]
        spaces = {each.space for each in changing}
        if unknown := {chaincode, *spaces} - self._policies.keys():
            raise BadEvidence(f"the channel has no chaincode {min(unknown)[:80]!r}")
        policies = {
            self._policy(each)
            for each in changing
            if not self._doubtful[each.table].issuperset((*each.writes, *each.unusual))
        }
        if chaincode not in spaces:
            policies.add(self._policies[chaincode])
        self.consortium.check_endorsed(transaction.action.action, policies)

    def _policy(self, access: KeyAccess) -> bytes:
        """An organisation's own private keys need no endorsement but its own."""
        if not access.collection:
            return self._policies[access.space]
        for name, group in self.consortium.members.items():
            if access.collection == _OWN_COLLECTION + name:
                return policy_at(f"/Channel/Application/{group}/Endorsement")
        raise BadEvidence(f"pocl has no private collection {access.collection[:80]!r}")

    def _check_new(self, name: str, passed: set[str]) -> None:
        if name in self._ids or name in passed:
            raise BadEvidence("a transaction took effect twice")
        passed.add(name)

    def _check_reads(self, transaction: Transaction, written: dict[_Table, set[Key]]) -> None:
        for access in transaction.accesses:
            if _CHAINCODE_NAME.fullmatch(access.space):
                versions, newer = self._versions[access.table], written[access.table]
                for key, version in access.reads:
                    stale = versions.get(key) != version or key in newer
                    if stale and key not in self._doubtful[access.table]:
                        raise BadEvidence(f"a transaction read a stale {key[:80]!r}, yet counts")

    def _write(
        self, transaction: Transaction, version: Version, written: dict[_Table, set[Key]]
    ) -> None:
        for access in transaction.accesses:
            versions = self._versions[access.table]
            written[access.table].update(access.writes)
            for key, value in access.writes.items():
                if value:
                    versions[key] = version
                else:
                    versions.pop(key, None)

    def _doubt_unusual(self, transaction: Transaction) -> None:
        """A policy set on a key bears on the rest of the block, even if its setter is dropped."""
        for access in transaction.accesses:
            self._doubtful[access.table].update(access.unusual)

    def _is_doubtful(self, transaction: Transaction) -> bool:
        for access in transaction.accesses:
            if access.scans or access.unusual or not _CHAINCODE_NAME.fullmatch(access.space):
                return True
            doubtful = self._doubtful[access.table]
            if doubtful and not doubtful.isdisjoint((*dict(access.reads), *access.writes)):
                return True
        return False

    def _doubt(self, transaction: Transaction) -> None:
        public = (each for each in transaction.accesses if not each.collection)
        if transaction.is_batch or any(each.writes or each.unusual for each in public):
            raise BadEvidence("only a peer can tell whether one of its transactions took effect")
        for access in transaction.accesses:
            self._doubtful[access.table].update(access.writes)


def _check_proposal(transaction: Transaction) -> None:
    """The envelope holds the one proposal that the endorsers answered."""
    if transaction.header.tx_id != transaction.derived_id:
        raise BadEvidence("a transaction's id is not made of its nonce and its creator")
    if len(transaction.actions) != 1:
        raise BadEvidence(f"a transaction has {len(transaction.actions)} actions")
    header, calls = transaction.proposal_header, transaction.action.chaincode_proposal_payload
    proposer = decode(common.SignatureHeader, header.signature_header)
    if not (proposer.creator and proposer.nonce and calls):
        raise BadEvidence("a transaction's proposal is incomplete")
    proposed = hashlib.sha256(header.channel_header + header.signature_header + calls)
    if proposed.digest() != transaction.response.proposal_hash:
        raise BadEvidence("a transaction's calls are not those that were endorsed")


def _invoked(transaction: Transaction) -> str:
    """The chaincode that it ran. Any version will do: an upgrade shows as a stale read."""
    name: str = decode(ChaincodeHeaderExtension, transaction.header.extension).chaincode_id.name
    effect = transaction.effect
    if name != effect.chaincode_id.name or not effect.chaincode_id.version:
        raise BadEvidence("a transaction's response is not from the chaincode that it called")
    if effect.events and transaction.event.chaincode_id != name:
        raise BadEvidence("a transaction's event is not from the chaincode that it called")
    if len({space.namespace for space in transaction.spaces}) != len(transaction.spaces):
        raise BadEvidence("a transaction lists a chaincode's keys twice")
    return name


def _definitions(transaction: Transaction) -> Iterator[tuple[str, bytes]]:
    """The endorsement policy of each chaincode that it defines."""
    for access in transaction.accesses:
        if access.table == (_LIFECYCLE, ""):
            for key, value in access.writes.items():
                match str(key).split("/"):
                    case ["namespaces", "fields", name, "ValidationInfo"]:
                        info = ChaincodeValidationInfo.FromString(StateData.FromString(value).Bytes)
                        yield name, info.validation_parameter
