"""What follows when a part of a network fails or lies, with real miners and aggregators."""

import itertools

import pytest
from admin_apps import Services, eventually
from msgspec.structs import replace

from experiments import pocl
from pocl import audit
from pocl_aggregator.aggregator import Examination
from pocl_chaincode import functions
from pocl_chaincode.calls import AddRule, Apply, OpenWallet, ResumeTask, Transfer
from pocl_chaincode.encoding import sha256
from pocl_chaincode.records import Deadlines, Remove, Role, Rule, SetSettings, Settings
from pocl_chaincode.tables import PROGRESS
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import sign_submission
from pocl_ledger.client.artifacts import HttpArtifacts
from pocl_ledger.errors import Unavailable
from pocl_ledger.home import Home
from pocl_ledger.identity import Identity
from pocl_ledger.lineages import find_primary
from pocl_ledger.views import read_round
from pocl_service.configs import Limits

MINERS = ["m1", "m2", "m3"]


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_HOME", str(tmp_path / "home"))
    with Services(tmp_path) as net:
        net.found(Settings(winners=2), miner=MINERS, aggregator=["a1"])
        yield net


def start_workers(net):
    net.start_worker("aggregator", "a1")
    for name, organisation in zip(MINERS, itertools.cycle(net.organisations)):
        net.start_worker("miner", name, organisation)


def copies(net, digest):
    return [net.folder / name / "artifacts" / digest for name in net.organisations]


def test_one_tracks_lost_model_voids_that_track_alone(net):
    net.submit_task("digits", MINERS, task={"rounds": 2})
    net.ledger.require(net.key("m1").sign(AddRule(Rule("inbound", ("m2",)))))
    start_workers(net)
    lost = find_primary(net.settled(net.start_round()).round, "m2").model
    saved = {path: path.read_bytes() for path in copies(net, lost)}
    for path in saved:
        path.unlink()
    round = net.settled(net.start_round()).round
    assert [(find_primary(round, name).step) for name in ("m1", "m2")] == [2, 1]

    for _ in range(2):
        pocl("round", "start", "--wait")
    assert f"artifact {lost} is missing" in pocl("round", "start", "--wait", code=1)
    for path, data in saved.items():
        path.write_bytes(data)
    pocl("task", "resume", "digits")
    assert find_primary(net.settled(net.start_round()).round, "m2").step == 2
    assert audit().fault is None


def test_a_method_that_the_aggregators_lack_pauses_its_task_at_once(net, tmp_path):
    prepared = net.submit_task("first", MINERS)
    pocl("task", "cancel", "first")
    odd = replace(prepared.task, name="odd", method={"name": "fedfuture"})
    net.ledger.require(
        sign_submission(net.ledger.artifacts, net.key("org1"), odd, prepared.artifacts)
    )
    start_workers(net)
    for _ in range(3):
        net.settled(net.start_round())
    assert "there is no method 'fedfuture'" in pocl("task", "list")
    assert "no trained model" in pocl("export", "-o", tmp_path / "m.keras", code=2)


def test_with_one_of_two_admin_apps_down_a_task_pauses_and_later_goes_on(net):
    net.submit_task("digits", MINERS, task={"rounds": 1})
    net.decide(SetSettings({"deadlines.reveal": 0.3}))
    start_workers(net)
    net.stop("org2")
    for _ in range(3):
        assert net.settled(net.start_round()).round.tracks[0].void
    assert net.ledger.need(PROGRESS, "digits").status == "paused"
    net.start("org2")
    net.decide(SetSettings({"deadlines.reveal": Deadlines().reveal}))
    net.ledger.require(net.key("org1").sign(ResumeTask("digits")))
    assert net.settled(net.start_round()).round.tracks[0].step == 1


def test_weights_that_were_not_stored_cannot_be_named(net, monkeypatch):
    net.submit_task("digits", MINERS, task={"judging": "models"})
    monkeypatch.setattr(HttpArtifacts, "put", lambda _, file, **__: sha256(file.read()))
    start_workers(net)
    block = net.start_round()
    eventually(lambda: net.metric("org1", 'pocl_calls_total{kind="reveal",status="busy"}'))
    (contest,) = read_round(net.ledger, block).contests
    assert (contest.phase, contest.waiting) == ("reveal", tuple(MINERS))


def test_an_aggregator_that_calls_weights_missing_fails_the_audit(net, monkeypatch):
    honest = Examination._check_candidate

    def favour_m3(self, name):
        if name != "m3":
            raise BadInput(f"artifact {self._contest.proposals[name].weights} is missing")
        return honest(self, name)

    net.submit_task("digits", MINERS, task={"judging": "models"})
    with monkeypatch.context() as patch:
        patch.setattr(Examination, "_check_candidate", favour_m3)
        start_workers(net)
        view = net.settled(net.start_round())
    assert list(view.round.rewards) == ["m3"]
    assert all(path.exists() for path in copies(net, view.contests[0].proposals["m1"].weights))
    assert "the disqualified should be []" in audit().fault


def test_the_audit_pages_through_a_network_that_moves_on(net, monkeypatch):
    net.submit_task("digits", MINERS, task={"rounds": 100})
    start_workers(net)
    net.settled(net.start_round())
    monkeypatch.setattr(functions, "PAGE_BYTES", 1_500)
    pages = type(net.ledger).read_pages

    def play_between_pages(self, keys=(), prefixes=()):
        for number, page in enumerate(pages(self, keys, prefixes)):
            yield page
            if len(prefixes) > 5 and number in (1, 3):
                net.settled(net.start_round())

    monkeypatch.setattr(type(net.ledger), "read_pages", play_between_pages)
    findings = audit()
    assert (findings.fault, findings.checked["rounds"]) == (None, 3)


def test_the_audit_says_which_key_it_needs(net, tmp_path, monkeypatch):
    home = Home.create(tmp_path / "miner", "test", net.home.urls)
    net.key("m1").save(home.key_path("m1"))
    monkeypatch.setenv("POCL_HOME", str(home.folder))
    assert "the key of an auditor or an aggregator" in pocl("audit", code=2)


def test_waiting_for_a_round_shows_whom_it_awaits(net):
    net.submit_task("digits", MINERS)
    net.decide(SetSettings({"deadlines.propose": 4}))
    result = net.pocl("round", "start", "--wait")
    assert "propose awaits m1, m2, m3, until" in result.stderr
    assert "missed the propose deadline" in result.stdout


def test_a_removed_miner_is_dealt_no_data(net, tmp_path):
    net.decide(Remove("m2"))
    (tmp_path / "t.yaml").write_text("task: {rounds: 1}")
    pocl("task", "submit", tmp_path / "t.yaml")
    net.start_round()
    assert list(read_round(net.ledger, 1).task.data.shares) == ["m1", "m3"]


def test_strangers_add_little_and_cannot_keep_a_member_out(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_HOME", str(tmp_path / "home"))
    with Services(tmp_path, 1, limits=Limits(newcomers_per_day=4)) as net:
        net.found(wallet=["w1"])
        stranger = Identity("test", "stranger")
        bulky = Apply(Role.MINER, None, {f"a{n}": "x" * 300 for n in range(32)})
        assert net.ledger.send([stranger.sign(bulky)])[0].code == "call_too_large"
        net.ledger.require(stranger.sign(OpenWallet()))
        net.ledger.send([stranger.sign(Transfer("w1", 1)) for _ in range(2)])
        for body in (Transfer("w1", 1), Apply(Role.MINER)):
            with pytest.raises(Unavailable, match="4 calls by outsiders in 86400 s"):
                net.ledger.send([stranger.sign(body)])
        net.ledger.require(net.key("w1").sign(Transfer("stranger", 1)))
        key = pocl("member", "key", "clinic").strip()
        assert "passed" in pocl("member", "admit", "clinic", "--key", key)
