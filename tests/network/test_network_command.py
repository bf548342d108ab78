import itertools
import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from click.testing import CliRunner
from terminal import Terminal, walk_through

from pocl.cli import main
from pocl.documents import Document
from pocl_chaincode.calls import SubmitTask
from pocl_chaincode.records import Role, Task
from pocl_chaincode.tables import MEMBER, NETWORK
from pocl_learning.data.sources import Reading
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.home import Home
from pocl_network.fabric import chaincode
from pocl_network.runtimes.logs import merge_logs, read_log
from pocl_network.runtimes.processes import ProcessRuntime
from pocl_network.spec.description import Description
from pocl_service.configs import MinerConfig
from services.admin_apps import eventually

NO_WORKERS = "--set miners=0 --set aggregators=0 --port 0"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POCL_HOME", raising=False)
    yield tmp_path / ".pocl"
    for pids in list(tmp_path.rglob("network/pids")):
        ProcessRuntime(pids.parents[1]).stop()


def pocl(line, status=0):
    """In this process, which is quicker where nothing needs TensorFlow."""
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def processes_in(folder):
    found = psutil.process_iter(["cwd"])
    return [each for each in found if (each.info["cwd"] or "").startswith(str(folder))]


@pytest.mark.fabric
def test_the_default_network_plays_rounds_and_keeps_them_through_a_restart(tmp_path, home):
    terminal = Terminal(tmp_path)
    greeting = terminal.pocl("network up --port 0")
    assert Home.find(home).urls[0] in greeting
    assert (home / "passwords/org1-admin").read_text() in greeting
    assert list(terminal.states().values()) == ["running"] * 12

    def restart():
        terminal.pocl("network down")
        assert not processes_in(home)
        terminal.pocl("network up")

    walk_through(terminal, restart)
    assert "It has the prior of m1" in terminal.pocl("export --miner m1 -o own.keras")
    terminal.pocl("network reset")
    assert not processes_in(home)
    assert not [file for file in home.rglob("*") if file.is_file()]


def test_one_process_is_killed_and_started_by_name_without_fabric(home, monkeypatch):
    monkeypatch.setenv("POCL_FABRIC_BIN", "nowhere")
    pocl(f"network up --ledger embedded {NO_WORKERS}")
    before = ProcessRuntime(home).status()
    pocl("network down --kill org1-admin")
    assert [node.state for node in ProcessRuntime(home).status()] == ["stopped", "running"]
    assert "stopped" in pocl("network status", status=1)
    assert "accepted" in pocl("wallet send wallet1 wallet2 1 --json")
    pocl("network up --only org1-admin")
    pocl("network up")
    after = ProcessRuntime(home).status()
    assert (after[0].pid != before[0].pid, after[1].pid == before[1].pid) == (True, True)
    assert "org1-admin | " in pocl("network logs")
    assert "choose from org1-admin, org2-admin" in pocl("network logs m9", status=2)
    assert "choose from" in pocl("network down ../x", status=2)
    assert "made with another `ledger`" in pocl("network up --ledger fabric", status=2)
    (home / "notes.txt").write_text("mine")
    pocl("network reset")
    assert [file.name for file in home.iterdir()] == ["notes.txt"]


@pytest.mark.fabric
def test_organisations_start_apart_and_an_upgrade_counts_once_both_have_made_it(tmp_path):
    pocl(f"network up --hand-out homes {NO_WORKERS}")
    homes = [tmp_path / "homes" / name for name in ("org1", "org2")]
    assert sorted(homes[0].parent.iterdir()) == homes
    keys = [{file.read_bytes() for file in home.rglob("*.key")} for home in homes]
    assert keys[0] and keys[0].isdisjoint(keys[1])
    first, second = (Terminal(tmp_path, POCL_HOME=str(home)) for home in homes)
    older = shutil.copytree(chaincode.SOURCE, tmp_path / "older")
    (older / "__init__.py").write_text("")
    for home in homes:
        chaincode.pin(ProcessRuntime(home).layout.node(f"{home.name}-chaincode"), older)
    with ThreadPoolExecutor() as pool:
        greetings = list(pool.map(lambda each: each.pocl("network up"), (first, second)))
    assert all("run `pocl network upgrade`" in greeting for greeting in greetings)
    assert set(second.states()) == {"org2-admin", "org2-peer", "org2-chaincode"}
    second.pocl("wallet send wallet2 wallet1 1")
    assert "once a majority have upgraded" in first.pocl("network upgrade")
    assert "runs this version" in second.pocl("network upgrade")
    first.pocl("wallet send wallet1 wallet2 1")
    assert first.json("ledger supply")["waiting"] == 2


def test_a_file_names_the_members_and_a_node_that_fails_stops_the_start(tmp_path, home):
    (tmp_path / "clinic.npz").touch()
    (tmp_path / "net.yaml").write_bytes(
        b"\xef\xbb\xbforganisations: [{name: north}, {name: south}]\r\n"
        b"miners:\r\n"
        b"  - {name: clinic, organisation: south, data: clinic.npz, attributes: {country: NO},\r\n"
        b"     segments: {old: 7}}\r\n"
        b"aggregators: 0\r\nledger: embedded\r\nport: 0\r\nwinners: 7\r\ndeadline: 30\r\n"
    )
    message = pocl("network up net.yaml", status=2)
    assert "clinic has stopped" in message
    assert "segments" in message
    assert not processes_in(home)
    with EmbeddedLedger(ProcessRuntime(home).layout.embedded) as ledger:
        miner, settings = ledger.need(MEMBER, "clinic"), ledger.need(NETWORK).settings
    assert (miner.role, miner.organisation) == (Role.MINER, "south")
    assert miner.attributes == {"country": "NO"}
    assert (settings.winners, settings.deadlines.vote) == (7, 30)
    secrets = [*home.rglob("*.key"), *home.rglob("password"), *home.rglob("passwords/*")]
    assert {file.stat().st_mode & 0o777 for file in secrets} == {0o600}


@pytest.mark.fabric
def test_the_network_file_tells_a_miner_how_to_read_its_table(tmp_path):
    (tmp_path / "clinic.csv").write_text("dose;cured\n1,250;sí\n", encoding="cp850")
    (tmp_path / "net.yaml").write_text(
        "miners: [{name: clinic, data: clinic.csv, decimal: ',', encoding: cp850, sheet: May}]"
    )
    pocl("network up net.yaml --hand-out homes")
    file = tmp_path / "homes/org1/network/nodes/clinic/config.yaml"
    config = Document.read(file).convert(MinerConfig)
    assert config.data == tmp_path / "clinic.csv"
    assert Reading(**config.reading_options) == Reading(decimal=",", encoding="cp850", sheet="May")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("minors: 3", "net.yaml, line 1: minors: unknown key; did you mean miners?"),
        ("organisations: 0", "line 1: organisations: expected `int` >= 1"),
        ("consensus: pbft", "is not one of raft, smartbft"),
        ("consensus: smartbft\norderers: 3", "line 2: orderers: SmartBFT needs 4"),
        ("organisations: [{name: Org 1}]", "organisations[0].name: use up to 32 small letters"),
        ("organisations: [{name: a}, {name: a}]", "organisations[1].name: a is taken"),
        ("organisations: [{name: a, host: 'a:1'}]", "host: give the DNS name"),
        ("organisations: [{name: a, host: a.example}, {name: b}]", "every organisation a host"),
        ("miners: [{name: org1-peer}]", "miners[0].name: org1-peer is taken"),
        ("miners: [{name: m}, {name: M}]", "miners[1].name: M is taken"),
        ("miners: [{name: m, organisation: x}]", "organisation: choose from org1, org2"),
        ("miners: [{name: m, decimal: ;}]", "miners[0].decimal: ';' is not one of"),
        ("miners: [{name: m, data: x.npz}]", "miners[0].data: there is no"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_before_anything_is_made(home, text, message):
    (home.parent / "net.yaml").write_text(text)
    assert message in pocl("network up net.yaml", status=2)
    assert not home.exists()


def test_a_busy_port_and_a_missing_program_name_the_cure_and_leave_nothing(home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        message = pocl(f"network up --port {port}", status=2)
    assert f"port {port}, which org1-admin needs, is in use" in message
    monkeypatch.setenv("POCL_FABRIC_BIN", "nowhere")
    assert "pocl network install" in pocl("network up --port 0", status=2)
    assert not home.exists()


def test_the_keys_of_a_network_that_runs_elsewhere_are_never_touched(home):
    Home.create(home, "elsewhere", ["https://door.example"]).new_identity("me")
    assert "another network" in pocl(f"network up --ledger embedded {NO_WORKERS}", status=2)
    assert "nothing was removed" in pocl("network reset --yes")
    assert "No network runs" in pocl("network down")
    assert "pocl network up" in pocl("network status", status=2)
    assert Home.find(home).names() == ["me"]


def test_a_plan_from_a_newer_pocl_is_refused_and_can_still_be_reset(home):
    plan = ProcessRuntime.create(home, Description(ledger="embedded", port=0)).layout.plan
    plan.write_text(plan.read_text().replace('"format": 1', '"format": 2'))
    assert "from a newer pocl" in pocl("network up", status=2)
    pocl("network reset")
    assert not home.exists()


def test_an_organisation_on_another_loopback_address_listens_only_there(tmp_path, home):
    (tmp_path / "net.yaml").write_text("organisations: [{name: a}, {name: b, host: 127.0.0.2}]")
    assert "https://127.0.0.2:" in pocl(f"network up net.yaml --ledger embedded {NO_WORKERS}")
    sockets = [each for node in processes_in(home) for each in node.net_connections()]
    hosts = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert hosts == {"127.0.0.1", "127.0.0.2"}
    pocl("network status")


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("up", "docker compose up"),
        ("up --only m1", "docker compose up"),
        ("upgrade", "docker compose up --build"),
        ("down m1", "docker compose stop"),
        ("down --kill", "docker compose kill"),
    ],
)
def test_what_only_compose_can_do_to_containers_is_refused_with_its_command(home, line, cure):
    home.mkdir()
    (home / "containers.json").write_text('{"format":1,"name":"pocl"}')
    assert f"`{cure}`" in pocl(f"network {line}", status=2)
    assert [file.name for file in home.iterdir()] == ["containers.json"]


def test_an_id_left_by_a_dead_process_is_never_signalled(home):
    network = ProcessRuntime.create(home, Description(ledger="embedded", port=0))
    (network.layout.root / "pids").mkdir()
    (network.layout.root / "pids/m1.pid").write_text(str(os.getpid()))
    assert {node.state for node in network.status()} == {"stopped"}
    pocl("network down --kill")


def test_following_logs_gives_whole_lines_as_they_come(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"old\nlast\nha")
    chunks = itertools.takewhile(lambda _: log.exists(), read_log(log, 2, follow=True))
    lines = merge_logs({"m1": chunks}, follow=True)
    assert next(lines) == ("m1", "last")
    with log.open("ab") as file:
        file.write(b"lf\n")
    assert next(lines) == ("m1", "half")
    log.unlink()
    assert list(lines) == []


def test_admin_apps_follow_their_governors_and_a_lost_key_is_recovered(tmp_path, home):
    greeting = pocl(f"network up --ledger embedded {NO_WORKERS}")
    assert "offline" in greeting
    safe = (home / "recovery").rename(tmp_path / "safe")
    assert not list(home.rglob("org2.key"))

    def holders(name):
        with Home.find().connect(Home.find().identity(name)) as ledger:
            task = Task("t", digest := ledger.artifacts.put(name.encode()), digest, (1,), 1)
            return set(ledger.artifacts.receipts(SubmitTask(task))[digest])

    pocl("member apply g1 --role governor --organisation org1")
    pocl("member approve g1")
    (home / "keys/org2-governor.key").unlink()
    assert "pending" in pocl("settings set winners=4")
    assert "g2 is the governor of org2" in pocl(f"member recover g2 {safe / 'org2.key'}")
    assert "passed" in pocl("settings set winners=4")
    assert holders("requester") == {"org1", "org2"}
    pocl("network status")

    key = pocl("member key g3").strip()
    pocl(f"member admit g3 --role governor --organisation org2 --key {key}")
    eventually(lambda: CliRunner().invoke(main, ["network", "status"]).exit_code)
    assert "keyless" in pocl("network status", status=1)
    pocl("member hand-over g3")
    eventually(lambda: not CliRunner().invoke(main, ["network", "status"]).exit_code)
    assert holders("g3") == {"org1", "org2"}

    assert "passed" in pocl("member recovery-key org1 -o new.key")
    assert "not the recovery key" in pocl(f"member recover g4 {safe / 'org1.key'}", status=2)


def test_an_issue_pays_once_however_often_it_is_typed():
    pocl(f"network up --ledger embedded --set organisations=3 {NO_WORKERS}")
    for name in ("org1", "org2"):
        pocl(f"settings issue requester 5 --as {name}-governor")
    for name in ("org3", "org1"):
        assert "already passed" in pocl(
            f"settings issue requester 5 --as {name}-governor", status=2
        )
    pocl("settings issue requester 5 --again --as org1-governor")
    (motion,) = json.loads(pocl("settings motions --json"))
    pocl(f"settings withdraw {motion}")
    decided = json.loads(pocl("settings motions --decided --json")).values()
    assert [(each["status"], len(each["supporters"])) for each in decided] == [
        ("passed", 2),
        ("withdrawn", 1),
    ]
    assert json.loads(pocl("wallet balance requester --json")) == {"requester": 5_000_000}
