"""`pocl serve` and `pocl submit`, as they are typed."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from admin_apps import Services
from click.testing import CliRunner

from pocl.cli import main
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import SetSettings, Settings
from pocl_ledger.accounts import read_supply
from pocl_ledger.errors import Misconfigured
from pocl_ledger.home import Home
from pocl_ledger.identity import Identity

WALLETS = ["w1", "w2", "w3", "w4"]


def submit(net, *options, home=None):
    done = net.pocl("submit", "--duration", 0.5, "--json", *options, home=home)
    assert done.stdout, done.stderr
    return json.loads(done.stdout) | {"exit": done.returncode}


def test_two_organisations_submit_at_once(tmp_path):
    with Services(tmp_path) as net:
        net.found(miner=["m1"], wallet=WALLETS)
        with ThreadPoolExecutor() as pool:
            reports = list(pool.map(lambda url: submit(net, "--url", url), net.home.urls))
        for report, name in zip(reports, net.organisations, strict=True):
            assert (report["sent"], report["accepted"], report["exit"]) == (50, 50, 0)
            assert 0 < report["per_second"] <= 100
            assert 0 < report["latency"]["median"] <= report["latency"]["max"]
            assert net.metric(name, 'pocl_calls_total{kind="transfer"') == 50
        assert read_supply(net.ledger).reserved == MONEY // 100
        assert not list((net.home.folder / "outbox").iterdir())


def test_wallets_alone_submit_past_an_admin_app_that_is_down(tmp_path):
    with Services(tmp_path) as net:
        net.found(wallet=WALLETS)
        home = Home.join(net.home.urls, folder=tmp_path / "customer")
        for name in ("w1", "w2"):
            net.key(name).save(home.key_path(name))
        net.stop("org1")
        report = submit(net, "--amount", 100, home=home.folder)
        assert (report["accepted"], report["refused"]) == (20, 30)
        assert report["reasons"] == {"too little money": 30}


def test_what_a_full_pool_turned_away_is_sent_by_the_next_run(tmp_path):
    with Services(tmp_path, 1) as net:
        net.found(Settings(max_pool=3), wallet=WALLETS)
        first = submit(net, "--rate", 10)
        assert (first["sent"], first["accepted"], first["pending"], first["exit"]) == (5, 3, 2, 1)
        net.decide(SetSettings({"max_pool": 100}))
        second = submit(net, "--rate", 2)
        assert (second["recovered"], second["accepted"], second["exit"]) == (2, 1, 0)
        assert read_supply(net.ledger).waiting == 6


def test_an_admin_app_needs_no_numpy_and_stops_when_asked(tmp_path, monkeypatch):
    for name in ("numpy", "tensorflow", "keras", "pandas"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with Services(tmp_path / "net", 1, processes=True) as net:
        net.found(wallet=WALLETS)
        assert submit(net)["accepted"] == 50
        again = net.pocl("serve", "admin", net.folder / "org1.yaml")
        assert (again.returncode, "stop what uses it" in again.stderr) == (2, True)
        net.children["org1"].terminate()
        assert net.children["org1"].wait() == 0
        password = net.folder / "org1" / "password"
        assert password.stat().st_mode & 0o777 == 0o600
        assert password.read_text().strip() not in net.log("org1")
        assert "transfer(s) accepted" in net.log("org1")


def test_the_client_imports_nothing_heavy():
    code = "import sys, pocl.cli.commands.submit, pocl_ledger.client.ledger; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"flask", "grpc", "numpy", "cheroot"} & set(loaded.stdout.split())


ADMIN = "organisation: org1\nkey: k.key\nfolder: state\n"
MINER = "key: k.key\nfolder: state\nadmins: [http://127.0.0.1:1]\n"


@pytest.mark.parametrize(
    ("role", "text", "message"),
    [
        ("admin", ADMIN, "give either `embedded`"),
        ("admin", ADMIN + "embeded: x", "line 4: embeded: unknown key; did you mean embedded?"),
        ("admin", ADMIN + "format: 2", "upgrade"),
        ("admin", ADMIN + "listen: 8440", "write it as HOST:PORT"),
        ("admin", ADMIN + "tls: {certificate: no.crt, key: no.key}", "not a PEM certificate"),
        ("admin", ADMIN + "password: config.yaml", "chmod 600"),
        ("admin", ADMIN.replace("k.key", "lost.key"), "line 2: key: there is no"),
        ("miner", MINER + "data: lost.csv", "line 4: data: there is no"),
        ("miner", MINER + "segments:\n  a: {lable: [7]}", "segments"),
        ("miner", MINER.replace("127.0.0.1", "admin.test"), "must speak TLS"),
    ],
)
def test_a_bad_config_is_refused_with_the_cure(tmp_path, monkeypatch, role, text, message):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Identity("test", "k").save(tmp_path / "k.key")
    (tmp_path / "config.yaml").write_text(text)
    (tmp_path / "config.yaml").chmod(0o644)
    result = CliRunner().invoke(main, ["serve", role, str(tmp_path / "config.yaml")])
    assert result.exit_code == 2
    assert "config.yaml" in result.output
    assert message in result.output


def test_a_home_is_refused_when_missing_newer_or_another_networks(tmp_path):
    with pytest.raises(Misconfigured, match="pocl network up"):
        Home.find(tmp_path)
    home = Home.create(tmp_path, "one", ["http://127.0.0.1:1"])
    assert Home.find(tmp_path) == home
    with pytest.raises(Misconfigured, match="belongs to network one"):
        Home.create(tmp_path, "two", home.urls)
    with pytest.raises(Misconfigured, match="not a name"):
        home.new_identity("../outside")
    (tmp_path / "home.json").write_text('{"format": 2}')
    with pytest.raises(Misconfigured, match="newer pocl"):
        Home.find(tmp_path)
