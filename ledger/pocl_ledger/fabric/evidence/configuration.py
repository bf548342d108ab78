"""Check that a channel's new configuration is the old one, changed as its administrators signed.

A configuration is a tree of groups, values and policies. Each element has a version, and names the
policy that must be met to change it. A group is changed when it gains or loses a member.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from fabric_protos.common import common_pb2 as common
from fabric_protos.common import configtx_pb2 as configtx

from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.decoding import decode
from pocl_ledger.fabric.evidence.consortium import Consortium, Signed
from pocl_ledger.fabric.evidence.organisation import Signer
from pocl_ledger.fabric.transaction import Transaction

_Place = tuple[str, tuple[str, ...]]
"""An element's kind, and its path."""

_ROOT = ("groups", ("Channel",))


def reconfigure(before: Consortium, channel: str, proposed: Any) -> Consortium:
    """The consortium that a `ConfigEnvelope` makes. Raises `BadEvidence` if it has no right to."""
    _check_update(before, channel, proposed)
    after = Consortium(proposed.config)
    # An organisation may change its own group alone, and must not take another's name that way.
    for group, name in after.names.items():
        if before.names.get(group, name) != name:
            raise BadEvidence(f"its update renames the organisation {before.names[group]}")
    return after


def _check_update(consortium: Consortium, channel: str, proposed: Any) -> None:
    if proposed.config.sequence != consortium.config.sequence + 1:
        raise BadEvidence("its configuration is not the next in sequence")
    carrier = Transaction(proposed.last_update)
    if carrier.header.type != common.CONFIG_UPDATE:
        raise BadEvidence("its configuration comes without the update that made it")
    envelope = decode(configtx.ConfigUpdateEnvelope, carrier.payload.data)
    update = decode(configtx.ConfigUpdate, envelope.config_update)
    if update.channel_id != channel:
        raise BadEvidence("its update is for another channel")
    current = dict(_elements(consortium.config.channel_group))
    read = dict(_elements(update.read_set)) if update.HasField("read_set") else {}
    written = dict(_elements(update.write_set)) if update.HasField("write_set") else {}
    for place, element in read.items():
        if place not in current or current[place].version != element.version:
            raise BadEvidence(f"its update was made for another version of {_name(place)}")
    changes = {
        place: element
        for place, element in written.items()
        if place not in read or read[place].version != element.version
    }
    if not changes:
        raise BadEvidence("its update changes nothing")
    signers = consortium.signers(_signatures(envelope))
    for place, element in changes.items():
        if element.version != (current[place].version + 1 if place in current else 0):
            raise BadEvidence(f"its update gives {_name(place)} a version out of turn")
        if place in current:
            _check_allowed(consortium, signers, place, current[place].mod_policy)
    # A new element meets no policy itself. It is in the tree only if its group was changed too.
    expected = _tree(current | changes, _ROOT)
    if not written.keys() <= dict(_elements(expected)).keys():
        raise BadEvidence("its update adds to a group that it does not change")
    if expected != proposed.config.channel_group:
        raise BadEvidence("its configuration is not what the signed update makes")


def _check_allowed(
    consortium: Consortium, signers: Sequence[Signer], place: _Place, policy: str
) -> None:
    kind, path = place
    if not policy.startswith("/"):
        policy = "/".join(("", *(path if kind == "groups" else path[:-1]), policy))
    if not consortium.allows(signers, policy):
        raise BadEvidence(f"those who signed its change to {_name(place)} do not meet {policy}")


def _signatures(envelope: Any) -> Iterator[Signed]:
    for each in envelope.signatures:
        creator = decode(common.SignatureHeader, each.signature_header).creator
        yield creator, each.signature_header + envelope.config_update, each.signature


def _elements(element: Any, place: _Place = _ROOT) -> Iterator[tuple[_Place, Any]]:
    yield place, element
    for inner, member in _members(element, place):
        yield from _elements(member, inner)


def _tree(elements: dict[_Place, Any], place: _Place) -> Any:
    """An element, with each member that it names taken from `elements`."""
    built = type(elements[place])()
    built.CopyFrom(elements[place])
    for inner, member in _members(built, place):
        member.CopyFrom(_tree(elements, inner))
    return built


def _members(element: Any, place: _Place) -> list[tuple[_Place, Any]]:
    kind, path = place
    return [
        ((inner, (*path, name)), member)
        for inner in (("groups", "values", "policies") if kind == "groups" else ())
        for name, member in getattr(element, inner).items()
    ]


def _name(place: _Place) -> str:
    return "/".join(("", *place[1]))[:200]
