"""An admin app, put together from its config."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from prometheus_client import CollectorRegistry

from pocl_admin.access import Access
from pocl_admin.api import Api
from pocl_admin.context import AdminContext
from pocl_admin.dashboard import Tools, create_blueprint
from pocl_admin.governor import GovernorKey
from pocl_admin.relay import Relay
from pocl_admin.store import Store
from pocl_admin.timekeeper import Timekeeper
from pocl_admin.watch import Watch
from pocl_ledger.artifacts import ArtifactFolder, Artifacts
from pocl_ledger.client.endpoint import Endpoint
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.errors import Misconfigured
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_service.app import create_app, read_password
from pocl_service.configs import AdminConfig
from pocl_service.server import Listener


@contextmanager
def serving(config: AdminConfig, tools: Tools | None = None) -> Iterator[str]:
    """Serve in the background, and yield the URL."""
    listener = Listener(config.listen, config.tls, config.hosts)
    identity = Identity.load(config.key)
    others = [Endpoint(url, config.ca) for url in config.others]
    config.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    password = read_password(config.password or config.folder / "password")
    metrics = CollectorRegistry()
    with ExitStack() as stack:
        ledger = stack.enter_context(_open_ledger(config))
        governor = GovernorKey(identity, config.key.parent, config.organisation, ledger)
        store = Store(_open_artifacts(config), governor, ledger, others)
        watch = Watch(ledger, governor)
        access = Access(ledger, watch)
        relay = Relay(ledger, access, identity, metrics)
        for part in (store, relay, watch):
            stack.enter_context(closing(part))
        admin = AdminContext(config.organisation, governor, ledger, store, password, listener.tls)

        app = create_app("pocl_admin", listener, metrics)
        app.register_blueprint(Api(admin, store, access, relay, watch, config.limits).blueprint())
        app.register_blueprint(create_blueprint(admin, tools))
        url = stack.enter_context(listener.serving(app))
        # Those who wait must be sent away before the server waits for them.
        stack.callback(watch.close)
        Timekeeper(ledger, watch, governor, config.round_every)
        yield url


def _open_artifacts(config: AdminConfig) -> Artifacts:
    """Where the organisation keeps its own copies."""
    folder = config.folder / "artifacts"
    folder.mkdir(mode=0o700, exist_ok=True)
    for unfinished in folder.glob(".*.part"):
        unfinished.unlink()
    return ArtifactFolder(folder)


def _open_ledger(config: AdminConfig) -> Ledger:
    if config.embedded and not config.fabric:
        return EmbeddedLedger(config.embedded, config.organisation)
    if config.fabric and not config.embedded:
        from pocl_ledger.fabric.ledger import FabricLedger

        return FabricLedger(config.fabric)
    raise Misconfigured("give either `embedded`, a ledger's file, or `fabric`, a client's folder")
