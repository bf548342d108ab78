"""The chaincode as Fabric knows it: a package that says where it listens, and a version."""

import gzip
import io
import shutil
import tarfile
from pathlib import Path

import pocl_chaincode
from pocl_chaincode.encoding import digest, encode, sha256
from pocl_chaincode.server import ServerConfig
from pocl_ledger.fabric.client import CHAINCODE
from pocl_ledger.files import write_file
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import Node, Plan

SOURCE = Path(pocl_chaincode.__file__).parent


def version(source: Path = SOURCE) -> str:
    """Organisations approve a version, so they agree only if they hold the same code."""
    return digest({file.name: file.read_bytes() for file in source.glob("*.py")})[:16]


def pinned(folder: Path) -> Path:
    """A server runs the copy in its own folder, so a new pocl changes nothing until an upgrade."""
    return folder / SOURCE.name


def pin(folder: Path, source: Path = SOURCE) -> None:
    draft = folder / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    for file in source.glob("*.py"):
        write_file(draft / file.name, file.read_bytes())
    shutil.rmtree(pinned(folder), ignore_errors=True)
    draft.rename(pinned(folder))


def package_id(package: bytes) -> str:
    return f"{CHAINCODE}:{sha256(package)}"


def configure_chaincode(node: Node, plan: Plan, layout: Layout) -> None:
    """Each organisation has a package of its own, which holds its peer's TLS key."""
    peer = layout.node(plan.one("peer", node.organisation).name)
    connection = {
        "address": str(node.address),
        "dial_timeout": "2s",
        "tls_required": True,
        "client_auth_required": True,
        "client_key": (peer / "tls.key").read_text(),
        "client_cert": (peer / "tls.crt").read_text(),
        "root_cert": (peer / "ca.crt").read_text(),
    }
    package = _archive(
        {
            "metadata.json": encode({"type": "ccaas", "label": CHAINCODE}),
            "code.tar.gz": _archive({"connection.json": encode(connection)}),
        }
    )
    write_file(layout.operator(node.organisation) / "package.tar.gz", package, mode=0o600)
    config = ServerConfig(1, str(node.address.listen), package_id(package))
    write_file(layout.node(node.name) / "server.json", encode(config))


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o600
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue())
