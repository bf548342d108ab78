"""Decode a protocol buffer as Fabric does.

Go's decoder and Python's differ on odd encodings, and the sender of a transaction chooses its
encoding. What one of them reads and the other refuses would split our verdict from the peer's.
"""

from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

_VARINT, _FIXED64, _BYTES, _GROUP, _GROUP_END, _FIXED32 = range(6)
_MAX_DEPTH = 10_001


def decode(kind: Any, raw: bytes) -> Any:
    """The message, without the fields that its kind does not have. Raises `DecodeError`."""
    with suppress(DecodeError):
        message = kind.FromString(raw)
        message.DiscardUnknownFields()
        if message.SerializeToString() == raw:
            return message
    message = kind.FromString(_plain(kind.DESCRIPTOR, raw))
    message.DiscardUnknownFields()
    return message


def _plain(descriptor: Any, raw: bytes, depth: int = 0) -> bytes:
    """The known fields in their shortest encoding. Fabric's are all integers or have a length."""
    if depth > 100:
        raise DecodeError("its messages are nested too deeply")
    kept: list[bytes] = []
    groups: list[int] = []
    place = 0
    while place < len(raw):
        tag, place = _read_varint(raw, place)
        number, form = divmod(tag, 8)
        if not 0 < number < (1 << 31 if groups else 1 << 29):
            raise DecodeError("a field's number is out of range")
        field = None if groups else descriptor.fields_by_number.get(number)
        if form == _VARINT:
            value, place = _read_varint(raw, place)
            if field:
                kept += _varint(tag), _varint(value)
        elif form == _BYTES:
            size, start = _read_varint(raw, place)
            place = start + size
            if field:
                body = raw[start:place]
                if field.message_type:
                    body = _plain(field.message_type, body, depth + 1)
                kept += _varint(tag), _varint(len(body)), body
        elif form in (_FIXED64, _FIXED32):
            place += 8 if form == _FIXED64 else 4
        elif form == _GROUP and len(groups) < _MAX_DEPTH:
            groups.append(number)
        elif form == _GROUP_END and groups[-1:] == [number]:
            groups.pop()
        else:
            raise DecodeError("a field has no known form")
    if groups or place > len(raw):
        raise DecodeError("a field is cut short")
    return b"".join(kept)


def _read_varint(raw: bytes, place: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(raw[place : place + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80 and value < 1 << 64:
            return value, place + count + 1
    raise DecodeError("an integer is cut short or too large")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
