"""Every command, as users type it."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import click
from inputs import Size
from msgspec.structs import replace
from stopwatch import POCL, Stopwatch, pocl

from pocl.cli import main
from pocl_chaincode.calls import AddRule, Apply, SubmitTask, Transfer
from pocl_chaincode.receipts import find_artifacts
from pocl_chaincode.records import Role, Rule
from pocl_chaincode.tables import TASK
from pocl_ledger.home import Home
from pocl_ledger.identity import Identity
from pocl_network.spec.layout import Layout


def on_files(watch: Stopwatch) -> None:
    watch.pocl("--help")
    watch.pocl("init table.csv", "-o", "from-table.yaml")
    watch.pocl("init images.tar.gz", "-o", "from-images.yaml")
    watch.pocl("tracks planned.yaml")
    watch.pocl("tracks planned.yaml --json")
    watch.pocl("run table.yaml", "--out", "table-run")
    watch.pocl("export table-run", "-o", "table.keras")
    watch.pocl("predict table.keras table.csv")
    watch.pocl("predict table.keras table.csv --json")
    watch.pocl("run run.yaml", "--out", "run")
    watch.pocl("run run.yaml --resume", "--out", "run")
    _inspect(watch, "--from run")
    for command in ("report", "report --csv tables", "audit", "prune"):
        watch.pocl(f"{command} run")


def start_network(watch: Stopwatch, size: Size) -> None:
    watch.pocl("network install")
    watch.pocl("network up", "--port", 0, "--set", f"wallets={size.wallets}")
    pocl("task cancel digits")
    Path("long.yaml").write_text("task: {rounds: 500}\n")
    pocl("task submit long.yaml")
    home = Home.find()
    with home.connect() as ledger:
        task, requester = ledger.need(TASK, "long"), home.identity("requester")
        with home.connect(requester) as own:
            for artifact in find_artifacts(SubmitTask(task)):
                own.artifacts.put(own.artifacts.get(artifact))
            receipts = own.artifacts.receipts(SubmitTask(task))
        for number in range(size.clutter):
            rule = Rule("inbound", ("m2",), from_round=300 + number, task="long")
            ledger.require(
                requester.sign(SubmitTask(replace(task, name=f"queued{number}")), None, receipts),
                home.identity("m1").sign(AddRule(rule)),
                Identity(home.network, f"applicant{number}").sign(Apply(Role.AUDITOR)),
            )
        wallets = [home.identity(name) for name in home.names() if name.startswith("wallet")]
        for _ in range(size.blocks):
            senders = (wallets[n % len(wallets)] for n in range(size.transfers // size.blocks))
            ledger.require(*(sender.sign(Transfer("m1", 1)) for sender in senders))
            watch.pocl("round start --wait")


def on_network(watch: Stopwatch, size: Size) -> None:
    _inspect(watch, "")
    for words in (
        *("network status", "network logs", "task list", "member list", "rule list"),
        *("settings show", "settings motions", "wallet balance", "wallet balance m1"),
        *("rule add m3 inbound m4 --depth deep --dry-run", "report", "export", "audit"),
        *("task submit task.yaml", "task cancel task", "wallet new spare"),
        *("wallet send wallet1 spare 1", "submit --rate 100 --duration 1"),
        *("member key second", "member apply first --role auditor", "member approve first"),
        *("member attributes first country=NL", "member remove first"),
        *("member reject applicant0", "settings set winners=3", "settings issue spare 5"),
    ):
        watch.pocl(words)
    watch.pocl(
        "prune --store", Layout.in_home(Home.default_folder()).node("org1-admin") / "data/artifacts"
    )
    watch.pocl("rule revoke", json.loads(watch.pocl("rule add m3 inbound m4 --json"))["id"])
    key = pocl("member key direct").strip()
    watch.pocl("member admit direct --role auditor --key", key)
    watch.pocl("member recovery-key org2 -o org2.key")
    watch.pocl("member hand-over org2-governor")
    for verb, seats in (("approve", 2), ("reject", 4), ("withdraw", 5)):
        pocl(f"settings set winners={seats} --as org1-governor")
        motions = json.loads(pocl("settings motions --json"))
        (motion,) = (key for key, each in motions.items() if "winners" in str(each["change"]))
        watch.pocl(f"settings {verb}", motion, *["--as", "org2-governor"] * (verb != "withdraw"))


def restart_network(watch: Stopwatch) -> None:
    for kind, name in (("admin", "org2-admin"), ("miner", "m1"), ("aggregator", "aggregator1")):
        pocl("network down", name)
        folder = Layout.in_home(Home.default_folder()).node(name)
        command = [POCL, "serve", kind, "config.yaml"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
            with watch.timing(f"pocl serve {kind}, until it is ready"):
                ready = "serves on" if kind == "admin" else "is ready for task"
                assert any(ready in line for line in server.stderr)
            server.terminate()
    watch.pocl("network down")
    with watch.timing("pocl network up, again"):
        pocl("network up")
    watch.pocl("network upgrade")
    watch.pocl("member recover heir org2.key")


def pause_task(watch: Stopwatch) -> None:
    """No miner has data for this task, so three rounds pause it."""
    for task in json.loads(pocl("task list --json")):
        if task["status"] in ("queued", "running"):
            pocl("task cancel", task["name"])
    Path("void.yaml").write_text("data: {source: table.csv, label: outcome}\n")
    pocl("task submit void.yaml")
    for _ in range(3):
        subprocess.run([POCL, "round", "start", "--wait"], capture_output=True)
    watch.pocl("task resume void")


def find_untimed(watch: Stopwatch) -> list[str]:
    labels = [f"{label.replace(',', '')} " for label in watch.seconds]
    return [
        name for name in _name("pocl", main) if not any(x.startswith(f"{name} ") for x in labels)
    ]


def _name(name: str, command: click.Command) -> Iterator[str]:
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from _name(f"{name} {word}", command.get_command(context, word))
    elif not command.hidden:
        yield name


def _inspect(watch: Stopwatch, where: str) -> None:
    def ledger(words: str, *more: object) -> str:
        return watch.pocl(f"ledger {words} {where}".strip(), *more)

    for words in ("blocks", "block", "round", "supply"):
        ledger(words)
    ledger("model", json.loads(ledger("block --json"))["tracks"][0]["model"])
    events = ledger("follow --json", "--after", "", "--count", 10).splitlines()
    ledger("call", json.loads(events[-1])["outcomes"][-1]["id"])
