"""The commands that act on a network, against real admin apps, miners and an aggregator."""

import json
import subprocess
import sys

import pytest

from experiments import blobs, pocl
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Settings
from pocl_ledger.client.ledger import HttpLedger
from pocl_ledger.errors import OutcomeUnknown
from pocl_ledger.home import Home
from services.admin_apps import Services

MINERS = ["m1", "m2", "m3", "m4"]


@pytest.fixture
def net(tmp_path, monkeypatch):
    with Services(tmp_path) as services:
        services.found(Settings(winners=2), miner=MINERS, aggregator=["a1"], wallet=["w1", "w2"])
        monkeypatch.setenv("POCL_HOME", str(services.home.folder))
        monkeypatch.chdir(tmp_path)
        yield services


def data(*arguments):
    return json.loads(pocl(*arguments, "--json"))


def test_from_a_task_and_a_rule_to_an_audited_model(net, tmp_path):
    for name in MINERS:
        net.start_worker("miner", name)
    net.start_worker("aggregator", "a1", "org2")
    assert "no task is queued" in pocl("round", "start", code=2)
    (tmp_path / "my task.yaml").write_text("task: {rounds: 4, aggregation: median}")
    assert "Queued task my-task" in pocl("task", "submit", "my task.yaml")
    assert "already" in pocl("task", "submit", "my task.yaml", code=2)
    sent = [data("wallet", "send", "w1", "w2", f"{n}.5")["id"] for n in range(4)]
    assert "waits in the pool" in pocl("ledger", "call", sent[0][:8])
    first = data("round", "start", "--wait")
    assert first["transfers"] == 2
    assert sorted(str(data("ledger", "call", id)["block"]) for id in sent) == [
        "1",
        "1",
        "None",
        "None",
    ]
    assert len(data("ledger", "block", 1)["payments"]) == 2

    rule = ("rule", "add", "m1", "inbound", "m2", "--depth", "deep")
    cost = data(*rule, "--dry-run")[0]
    # Steps 1 and 2 of a new track of three. Step 1's trainings are not kept from round 1.
    assert (cost["extra_tracks"], cost["extra_trainings"], data("rule", "list")) == (1, 6, [])
    assert "extra trainings" in pocl(*rule, "--dry-run")
    made = data(*rule)["id"]
    assert made in pocl("rule", "list")
    second = data("round", "start", "--wait")
    (own,) = (track for track in second["tracks"] if track["primaries"] == ["m1"])
    assert [{k: t[k] for k in ("members", "primaries")} for t in second["tracks"]] == cost["tracks"]
    (lineage,) = data("ledger", "model", own["model"][:10])["lineages"]
    assert [part["miner"] for part in lineage["influence"]] == ["m1", "m3", "m4"]
    assert "catch up in round 2: steps 1" in pocl("ledger", "model", own["model"])
    assert "Catch-up contest" in pocl("ledger", "round")
    assert len(data("ledger", "round", 1)["contests"]) == 1
    assert "say whose model" in pocl("export", code=2)
    exported = pocl("export", net.urls["org2"], "--miner", "m1")
    assert own["model"][:12] in exported
    assert "the prior of m1 is not here" in exported
    assert "has the prior" in pocl("export", "--miner", "m1", "--folder", "m1", "--force")

    pocl("rule", "revoke", made)
    assert "m1, m2, m3, m4" in pocl("round", "start", "--wait")
    assert [block["block"] for block in data("ledger", "blocks", "--limit", 2)] == [2, 3]
    supply = data("ledger", "supply")
    assert supply["balances"] + supply["reserved"] == supply["issued"] > 2000 * MONEY
    assert data("audit", net.urls["org1"])["checked"]["models"] == 5
    assert data("prune", "--store", tmp_path / "org1" / "artifacts")["artifacts"] == 0
    pocl("task", "cancel", "my-task")
    assert [(t["status"], t["method"]) for t in data("task", "list")] == [("cancelled", "median")]
    assert "found by org1" in pocl("ledger", "follow", "--after", "", "--count", 1)


def test_a_void_round_says_why(net, tmp_path):
    for name in MINERS:
        net.start_worker("miner", name)
    (tmp_path / "private.yaml").write_text(f"data: {{source: {blobs(tmp_path / 'own.npz', 0)}}}")
    assert "publish: true" in pocl("task", "submit", "private.yaml")
    assert data("task", "list")[0]["method"] == "nesterov"
    assert "it has no data of its own" in pocl("round", "start", "--wait")


def test_a_command_that_needs_the_learning_stack_says_so_where_it_is_missing():
    script = "import sys; sys.modules['numpy'] = None; from pocl.cli import main; main(['audit'])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, "this needs numpy" in result.stderr) == (2, True)


def test_a_newcomer_makes_its_key_at_home_and_a_majority_admits_it(net, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("POCL_HOME", str(tmp_path / "elsewhere"))
        key = pocl("member", "key", "clinic", "--url", net.urls["org2"]).strip()
        assert key[:32] in pocl("member", "apply", "clinic", "--attribute", "country=NL")
    assert "no such application" in pocl("member", "approve", "clinic", "--key", "x", code=2)
    assert "pending" in pocl("member", "approve", "clinic", "--as", "org1")
    assert "applied" in pocl("member", "list")
    assert "passed" in pocl("member", "approve", "clinic", "--key", key[:8], "--as", "org2")
    pocl("member", "attributes", "clinic", "size=small")
    assert "catches clinic" in pocl("rule", "add", "m1", "inbound", "country=nl")
    pocl("member", "remove", "clinic")
    (clinic,) = (m for m in data("member", "list")["members"] if m["name"] == "clinic")
    assert (clinic["key"], clinic["removed"]) == (key, True)
    assert clinic["attributes"] == {"country": "NL", "size": "small"}


def test_governors_who_type_a_value_differently_make_one_motion(net):
    pocl("settings", "set", "deadlines.vote=60", "reward_rate=2.5", "--as", "org1")
    assert "passed" in pocl(
        "settings", "set", "reward_rate=2.50", "deadlines.vote=60.0", "--as", "org2"
    )
    assert data("settings", "show")["reward_rate"] == 2_500_000
    pocl("settings", "issue", "m1", "7", "--as", "org2")
    (motion,) = data("settings", "motions")
    pocl("settings", "approve", motion)
    assert data("wallet", "balance", "m1") == {"m1": 7 * MONEY}


def test_a_payment_whose_answer_was_lost_is_made_once(net, monkeypatch):
    pocl("wallet", "new", "shop")
    commit = HttpLedger.commit

    def losing(self, calls):
        commit(self, calls)
        raise OutcomeUnknown("the connection broke")

    with monkeypatch.context() as broken:
        broken.setattr(HttpLedger, "commit", losing)
        assert "same command again" in pocl("wallet", "send", "w1", "shop", "10", code=1)
    pocl("wallet", "send", "w1", "shop", "10")
    assert data("wallet", "balance")["w1"] == 990 * MONEY
    pocl("wallet", "send", "w1", "shop", "10")
    assert data("wallet", "balance")["w1"] == 980 * MONEY


@pytest.mark.parametrize("insiders", [[], ["org1"]])
def test_a_home_shows_the_money_that_its_own_keys_can_spend(net, tmp_path, monkeypatch, insiders):
    home = Home.create(tmp_path / "other", "test", list(net.urls.values()))
    for name in ("w1", *insiders):
        net.key(name).save(home.key_path(name))
    home.new_identity("w2")
    monkeypatch.setenv("POCL_HOME", str(home.folder))
    assert data("wallet", "balance") == {"w1": 1000 * MONEY, "w2": 0} | dict.fromkeys(insiders, 0)


def test_bad_arguments_exit_2_with_the_cause(net, tmp_path):
    (tmp_path / "e.yaml").write_text("task: {winners: 3}\nrules: []")
    cases = {
        "wallet send w1 w2 1,5": "not an amount",
        "wallet send w1 w2 0.0000001": "not an amount",
        "wallet send w1 w2 nan": "not an amount",
        "wallet send w1 w2 5000": "too little money",
        "wallet send w1 nobody 1": "no wallet nobody",
        "wallet send nobody w1 1": "no key for nobody",
        "wallet balance nobody": "no member nobody",
        "wallet new m1": "taken",
        "rule add m1 inbound m9": "no miner m9",
        "rule add m1 inbound m/9": "a name has",
        "rule add m1 partial --dry-run": "names a segment",
        "rule revoke abc": "no rule abc",
        "settings set winners=many": "bad setting",
        "settings set winners": "KEY=VALUE",
        "task submit e.yaml": "take out `rules`, `task.winners`",
        "task cancel t": "no task t",
        "ledger block 4": "no such block",
        "ledger round": "no round has been played",
        "ledger call ab": "give more",
        "ledger model abcdef12": "no model",
    }
    for command, cause in cases.items():
        assert cause in pocl(*command.split(), code=2), command
