"""Admin apps on one embedded ledger, with miners and aggregators on request.

    with Services(folder) as net:       # two organisations' admin apps, in this process
        net.found(miner=["m1", "m2"], aggregator=["a1"], wallet=["w1", "w2"])
        net.connect("m1")                 # a Ledger, with `.artifacts`

The governors are `org1`, `org2`, ... Only they can found the network, each through its own app.
"""

import datetime
import ipaddress
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pocl_admin import service as admin_service
from pocl_admin.clock import start_round
from pocl_chaincode.calls import Found
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Role, Settings
from pocl_chaincode.tables import ROUND
from pocl_ledger.artifacts import sign_submission
from pocl_ledger.home import Home
from pocl_ledger.views import read_round
from pocl_ledger.voting import approval
from pocl_network.spec.ports import free_ports
from pocl_service.configs import AdminConfig, AggregatorConfig, MinerConfig, Tls, dump_config

POCL = (sys.executable, "-m", "pocl")


def eventually(check, seconds=120):
    """The first true answer."""
    until = time.monotonic() + seconds
    while not (answer := check()):
        assert time.monotonic() < until, "it did not happen in time"
        time.sleep(0.03)
    return answer


def certify(folder, address):
    """A certificate that vouches for itself, so it is its own CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
    )
    tls, pem = Tls(folder / "tls.crt", folder / "tls.key"), serialization.Encoding.PEM
    folder.mkdir(parents=True, exist_ok=True)
    tls.certificate.write_bytes(certificate.public_bytes(pem))
    tls.key.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return tls


class Services:
    """`admin` holds changes to every admin app's config. With `processes`, each is `pocl serve`.

    With `host`, they speak TLS at that address. `fabric` is a running network to use as ledger.
    """

    def __init__(
        self,
        folder,
        organisations=2,
        *,
        network="test",
        host=None,
        processes=False,
        fabric=None,
        **admin,
    ):
        self.folder = Path(folder)
        self.organisations = [f"org{n + 1}" for n in range(organisations)]
        self.processes = processes
        self.tls = certify(self.folder / "tls", host) if host else None
        self.host = host or "127.0.0.1"
        self._ports = free_ports()
        self._admin = admin
        self._fabric = fabric
        self._running = {}
        self._clients = ExitStack()
        self.children = {}
        scheme = "https" if host else "http"
        self.urls = {o: f"{scheme}://{self.host}:{next(self._ports)}" for o in self.organisations}
        ca = self.tls.certificate.read_bytes() if host else None
        urls = list(self.urls.values())
        self.home = Home.create(self.folder / "home", network, urls, ca=ca, reader="org1")

    def __enter__(self):
        try:
            self.start(*self.organisations)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(*reversed(list(self._running)))
        self._clients.close()

    def key(self, name):
        exists = self.home.key_path(name).exists()
        return self.home.identity(name) if exists else self.home.new_identity(name)

    def connect(self, name="org1", through=None):
        url = self.urls[through] if through else None
        return self._clients.enter_context(self.home.connect(self.key(name), url))

    def found(self, settings=None, **roles):
        """Each keyword is a role, with the names that have it. A wallet starts with 1,000."""
        members = [self.key(name).member(Role.GOVERNOR, name) for name in self.organisations]
        members += (self.key(n).member(Role(role)) for role, names in roles.items() for n in names)
        balances = dict.fromkeys(roles.get("wallet", ()), 1000 * MONEY)
        founding = Found(tuple(members), settings or Settings(), balances)
        self.ledger = self.connect()
        self.ledger.require(self.key("org1").sign(founding))

    def decide(self, change):
        majority = self.organisations[: len(self.organisations) // 2 + 1]
        support = approval(self.ledger, change)
        self.ledger.require(*(self.key(name).sign(support) for name in majority))

    def submit_task(self, name, miners=(), **file):
        from pocl.documents import Document
        from pocl.tasks.preparing import TaskFile, prepare_task

        document = Document("the task", self.folder, file)
        shares = dict.fromkeys(miners, 1.0)
        prepared = prepare_task(document.convert(TaskFile), document, name, shares)
        store, requester = self.ledger.artifacts, self.key("org1")
        self.ledger.require(sign_submission(store, requester, prepared.task, prepared.artifacts))
        return prepared

    def start_round(self):
        block, outcome = start_round(self.ledger, self.key("org1"))
        assert outcome.accepted, outcome.note
        return block

    def settled(self, block):
        eventually(lambda: (round := self.ledger.get(ROUND, block)) and round.settled)
        return read_round(self.ledger, block)

    def admin_config(self, name):
        self.key(name)
        values = {
            "organisation": name,
            "key": self.home.key_path(name),
            "folder": self.folder / name,
            "embedded": self.folder / "ledger.sqlite",
            "listen": self.urls[name].partition("//")[2],
            "tls": self.tls,
            "others": tuple(url for other, url in self.urls.items() if other != name),
            "ca": self.home.ca,
        }
        if self._fabric:
            values |= {"embedded": None, "fabric": self._fabric.layout.client(name)}
        return AdminConfig(**values | self._admin)

    def start(self, *organisations):
        for name in organisations:
            if self.processes:
                self.spawn(name, "serve", "admin", self.write(name, self.admin_config(name)))
            else:
                self._enter(name, admin_service.serving(self.admin_config(name)))
        for name in organisations:
            eventually(lambda name=name: self.health(name))

    def start_worker(self, role, name, through="org1", process=False, **changes):
        """In this process, unless asked: each process takes seconds to load TensorFlow."""
        address = f"127.0.0.1:{next(self._ports)}"
        self.urls[name] = f"http://{address}"
        admins = sorted(self.home.urls, key=lambda url: url != self.urls[through])
        self.key(name)
        values = {"key": self.home.key_path(name), "admins": tuple(admins), "ca": self.home.ca}
        values |= {"listen": address, **changes}
        if role == "miner":
            config = MinerConfig(folder=self.folder / name, **values)
        else:
            config = AggregatorConfig(**values)
        if process:
            self.spawn(name, "serve", role, self.write(name, config))
        elif role == "miner":
            from pocl_miner.service import serving

            self._enter(name, serving(config))
        else:
            from pocl_aggregator.service import serving

            self._enter(name, serving(config))

    def write(self, name, config):
        path = self.folder / f"{name}.yaml"
        path.write_bytes(dump_config(config))
        return path

    def spawn(self, name, *arguments, home=None, prefix=()):
        with (self.folder / f"{name}.log").open("ab") as log:
            child = subprocess.Popen(
                [*prefix, *POCL, *arguments], stdout=log, stderr=log, env=self._environment(home)
            )
        self.children[name] = child
        self._running[name] = stack = ExitStack()
        stack.callback(child.wait)
        stack.callback(child.kill)

    def pocl(self, *arguments, home=None, prefix=()):
        command, environment = [*prefix, *POCL, *map(str, arguments)], self._environment(home)
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def stop(self, *names):
        """A process is killed outright."""
        for name in names:
            self._running.pop(name).close()
            self.children.pop(name, None)

    def http(self, name, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            verify = str(self.home.ca) if self.home.ca else True
            return session.request(method, self.urls[name] + path, verify=verify, **options)

    def health(self, name):
        """None unless it is well."""
        assert name not in self.children or self.children[name].poll() is None, self.log(name)
        try:
            response = self.http(name, "GET", "/health", timeout=30)
        except requests.ConnectionError:
            return None
        return msgspec.json.decode(response.content) if response.ok else None

    def metric(self, name, sample):
        lines = self.http(name, "GET", "/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(sample))

    def _enter(self, name, service):
        stack = ExitStack()
        stack.enter_context(service)
        self._running[name] = stack

    def _environment(self, home):
        return os.environ | {"POCL_HOME": str(home or self.home.folder)}
