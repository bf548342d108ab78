"""The folders from which `pocl serve` runs a network's admin apps, miners and aggregators."""

import secrets
from pathlib import Path
from typing import Any

from pocl_ledger.files import write_file
from pocl_network.generation import tls
from pocl_network.generation.founding import governor
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import Node, Plan
from pocl_service.configs import (
    AdminConfig,
    AggregatorConfig,
    MinerConfig,
    MinerData,
    WorkerConfig,
    dump_config,
)

CONFIG = "config.yaml"
PASSWORD = "password"
SERVICE_FOLDER = Path("data")


def configure_services(plan: Plan, layout: Layout) -> None:
    nodes = [node for node in plan.nodes if not node.is_fabric]
    trusted = b"".join(
        tls.certify(node.name, node.address.host, layout.node(node.name))
        for node in nodes
        if node.speaks_tls
    )
    if trusted:
        for folder in (layout.root, *(layout.node(node.name) for node in nodes)):
            write_file(folder / layout.trusted.name, trusted)
    for node in nodes:
        folder = layout.node(node.name)
        config = _config(node, plan, layout)
        write_file(folder / CONFIG, dump_config(config))
        if getattr(config, "password", None):
            password = secrets.token_urlsafe(18).encode()
            copy = layout.home_files(node.organisation) / "passwords" / node.name
            for path in (folder / PASSWORD, copy):
                write_file(path, password, mode=0o600)


def admin_apps(plan: Plan, organisation: str) -> list[Node]:
    """All of them, with the organisation's own first."""
    return sorted(plan.all("admin"), key=lambda node: node.organisation != organisation)


def _config(node: Node, plan: Plan, layout: Layout) -> AdminConfig | WorkerConfig:
    admins = tuple(admin.url for admin in admin_apps(plan, node.organisation))
    member = governor(node.organisation) if node.kind == "admin" else node.name
    shared: dict[str, Any] = {
        "key": Path(f"{member}.key"),
        "listen": str(node.address.listen),
        "tls": tls.FILES if node.speaks_tls else None,
        "ca": Path(layout.trusted.name) if layout.trusted.exists() else None,
    }
    if node.kind == "aggregator":
        return AggregatorConfig(admins=admins, **shared)
    shared["folder"] = SERVICE_FOLDER
    if node.kind == "miner":
        entry = next(each for each in plan.description.miner_entries if each.name == node.name)
        data = {key: getattr(entry, key) for key in MinerData.__struct_fields__}
        password = None if node.address.local else Path(PASSWORD)
        return MinerConfig(admins=admins, password=password, **data, **shared)
    on_fabric = plan.description.ledger == "fabric"
    return AdminConfig(
        organisation=node.organisation,
        fabric=Path(layout.client(node.organisation).name) if on_fabric else None,
        embedded=None if on_fabric else Path("../..", layout.embedded.name),
        others=admins[1:],
        password=Path(PASSWORD),
        round_every=plan.description.round_every,
        **shared,
    )
