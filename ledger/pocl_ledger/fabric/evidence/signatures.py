"""Read certificates and check signatures, as strictly and as leniently as Fabric does.

A sender can re-encode either one without any key, so each encoding must get the peer's answer.
"""

import base64
import re
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

_BIT_STRING, _SEQUENCE = 0x03, 0x30
_BEGIN, _END = b"-----BEGIN ", b"\n-----END "
_OPENING = re.compile(rb"([^\n]*-----)[ \t]*\r?\n(?:[^\n:]*:[^\n]*\n)*")
_LINE_END = re.compile(rb"[ \t]*(\r?\n|\Z)")
_BASE64 = re.compile(rb"([A-Za-z0-9+/]{4})*+([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?")


def is_signed(key: CertificatePublicKeyTypes, message: bytes, signature: bytes) -> bool:
    with suppress(InvalidSignature, ValueError):
        if isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, message)
            return True
        if isinstance(key, ec.EllipticCurvePublicKey):
            pair = _element(_SEQUENCE, b"".join(_members(signature, 2)))
            key.verify(pair, message, ec.ECDSA(hashes.SHA256()))
            # Of the two values of s that verify, Fabric takes only the lower.
            return 2 * utils.decode_dss_signature(pair)[1] < key.curve.group_order
    return False


def read_certificate(pem: bytes) -> x509.Certificate:
    """Raises `ValueError` if Fabric would find none."""
    der = _first_block(pem)
    signed, algorithm, signature = _members(der, 3)
    bits = _split(signature)[1]
    if _split(der)[2] or signature[0] != _BIT_STRING or not bits or bits[0] > 7:
        raise ValueError("the certificate is malformed")
    # A bit string's first byte counts the zeros that pad its end.
    value, padding = divmod(int.from_bytes(bits[1:]), 1 << bits[0])
    if padding:
        raise ValueError("the certificate's signature is malformed")
    signature = _element(_BIT_STRING, value.to_bytes(len(bits)))
    try:
        return x509.load_der_x509_certificate(_element(_SEQUENCE, signed + algorithm + signature))
    except x509.InvalidVersion as error:
        raise ValueError(error) from None


def _first_block(pem: bytes) -> bytes:
    """The content of the first well-formed PEM block, whatever its label and headers."""
    start = 0
    while (end := pem.find(_END, start)) >= 0:
        begin = pem.rfind(_BEGIN, start, end)
        opens_line = begin == start or pem[begin - 1 : begin] == b"\n"
        opening = begin >= 0 and opens_line and _OPENING.match(pem, begin + len(_BEGIN), end + 1)
        start = end + len(_END)
        if not opening:
            continue
        empty = opening.end() > end
        # Go takes such a last line for a header, and then gives up.
        if empty and b":" in pem[start:].partition(b"\n")[0]:
            break
        only_headers = empty and opening[0].count(b"\n") > 1
        text = pem[opening.end() : end].translate(None, b" \t\r\n")
        label = opening[1]
        closed = pem.startswith(label, start) and _LINE_END.match(pem, start + len(label))
        if closed and not only_headers and _BASE64.fullmatch(text):
            return base64.b64decode(text)
    raise ValueError("there is no PEM block")


def _members(der: bytes, count: int) -> list[bytes]:
    """The first elements of a sequence. Fabric ignores any others, and all that follows it."""
    tag, rest, _ = _split(der)
    if tag != _SEQUENCE:
        raise ValueError("a sequence was expected")
    members = []
    for _ in range(count):
        tag, content, rest = _split(rest)
        members.append(_element(tag, content))
    return members


def _split(der: bytes) -> tuple[int, bytes, bytes]:
    """The first element's tag and content, and what follows it."""
    tag, size = der[:2]
    start = 2
    if size >= 0x80:
        start += size - 0x80
        size = int.from_bytes(der[2:start])
    content = der[start : start + size]
    if der[: start + size] != _element(tag, content):
        raise ValueError("an element's length is malformed")
    return tag, content, der[start + size :]


def _element(tag: int, content: bytes) -> bytes:
    if len(content) < 0x80:
        return bytes([tag, len(content)]) + content
    size = len(content).to_bytes((len(content).bit_length() + 7) // 8)
    return bytes([tag, 0x80 + len(size)]) + size + content
