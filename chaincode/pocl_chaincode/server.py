"""Offer the contracts to a Fabric peer: `python -m pocl_chaincode.server FOLDER`.

The folder holds `server.json` and the server's `tls.key`, `tls.crt` and `ca.crt`.
"""

import argparse
import logging
import signal
import time
from pathlib import Path
from typing import Literal

import msgspec

from pocl_chaincode import functions
from pocl_chaincode.batches import process_batch
from pocl_chaincode.calls import Batch
from pocl_chaincode.encoding import Record, encode
from pocl_chaincode.shim import Failed, Transaction, start_server
from pocl_chaincode.state import Refused
from pocl_chaincode.words import Why


class ServerConfig(Record, frozen=True):
    format: Literal[1]
    listen: str
    package: str
    """The id under which the peer installed this chaincode."""


def invoke(transaction: Transaction) -> bytes:
    match transaction.arguments:
        case [functions.WRITE, *calls]:
            return write(transaction, tuple(calls))
        case [functions.READ, query]:
            return read(transaction, query)
    raise Refused(Why.TEXT, text="the chaincode offers `write CALL...` and `read QUERY`")


def write(transaction: Transaction, calls: tuple[bytes, ...]) -> bytes:
    """Run a batch. Fabric blocks keep the response too, so only the event lists the outcomes."""
    skew = abs(transaction.time - time.time_ns() // 1_000_000)
    if skew > functions.MAX_SKEW_MS:
        raise Failed(
            f"the transaction's time is {skew / 1000:.0f} s from this endorser's clock, and may be "
            f"{functions.MAX_SKEW_MS // 1000} s: set the clocks of both hosts"
        )
    batch = Batch(transaction.time, transaction.organisation, calls)
    outcomes, writes = process_batch(transaction.fetch, batch)
    transaction.store(writes)
    transaction.emit(functions.EVENT, encode(outcomes))
    return b""


def read(transaction: Transaction, request: bytes) -> bytes:
    try:
        query = functions.decode_query(request)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(Why.TEXT, text=f"malformed query: {error}") from None
    return functions.encode_answer(functions.read_page(query, transaction.fetch, transaction.scan))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        config = msgspec.json.decode((folder / "server.json").read_bytes(), type=ServerConfig)
        server = start_server(
            invoke,
            config.package,
            config.listen,
            key=(folder / "tls.key").read_bytes(),
            certificate=(folder / "tls.crt").read_bytes(),
            authority=(folder / "ca.crt").read_bytes(),
        )
    except (OSError, RuntimeError, msgspec.DecodeError) as error:
        parser.error(f"cannot serve from {folder}: {error}")
    logging.info("serving %s on %s", config.package, config.listen)
    signal.signal(signal.SIGTERM, lambda *_: server.stop(grace=None))
    server.wait_for_termination()


if __name__ == "__main__":
    main()
