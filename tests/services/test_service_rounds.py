"""Rounds over HTTP, with real miners and aggregators."""

import json

import numpy as np
import pytest
from admin_apps import Services, eventually
from msgspec.structs import replace
from sklearn.datasets import load_digits

from pocl_aggregator.aggregator import Aggregator
from pocl_chaincode.calls import AddRule, Apply, Transfer
from pocl_chaincode.records import Admit, Deadlines, Phase, Role, Rule, Settings
from pocl_chaincode.tables import HEAD, PROGRESS
from pocl_ledger.accounts import read_supply
from pocl_ledger.client.artifacts import HttpArtifacts
from pocl_ledger.errors import Forbidden
from pocl_ledger.views import read_round

MINERS = ["m1", "m2", "m3"]


def start_miners(net, names=MINERS):
    for number, name in enumerate(names):
        net.start_worker("miner", name, net.organisations[number % len(net.organisations)])


def predict(net, name, **body):
    return net.http(name, "POST", "/predict", json=body)


@pytest.mark.parametrize("judging", ["records", "models"])
def test_a_round_pays_its_winners_and_makes_a_block(tmp_path, judging):
    with Services(tmp_path) as net:
        net.found(Settings(winners=2), miner=MINERS, aggregator=["a1"], wallet=["w1", "w2"])
        net.submit_task("digits", MINERS, task={"judging": judging})
        start_miners(net)
        net.start_worker("aggregator", "a1", "org2")
        net.ledger.require(*(net.key("w1").sign(Transfer("w2", 1)) for _ in range(6)))
        view = net.settled(net.start_round())
        (contest,) = view.contests
        assert (len(contest.ballots), contest.absent, contest.verdict.disqualified) == (3, {}, {})
        assert len(view.round.rewards) == 2
        assert view.round.transfers == 4  # The two winners' shares of six.
        supply = read_supply(net.ledger)
        assert supply.balances + supply.reserved == supply.issued
        for name in net.organisations:
            assert (tmp_path / name / "artifacts" / contest.result.weights).exists()
        eventually(lambda: sum(net.metric(name, "pocl_seats_total") for name in MINERS) == 2)
        assert net.metric("org1", 'pocl_calls_total{kind="transfer",status="accepted"}') == 6


def test_each_miner_predicts_with_its_own_primary_model(tmp_path):
    with Services(tmp_path, 1) as net:
        net.found(miner=MINERS, aggregator=["a1"])
        net.submit_task("digits", MINERS, task={"epochs": 10})
        net.ledger.require(net.key("m1").sign(AddRule(Rule("inbound", ("m3",)))))
        start_miners(net, ["m1", "m2"])
        net.start_worker("miner", "m3", password=tmp_path / "token")
        net.start_worker("aggregator", "a1")
        x, y = (part[:200] for part in load_digits(return_X_y=True))
        assert predict(net, "m1", records=x.tolist()).status_code == 409

        tracks = net.settled(net.start_round()).round.tracks
        answers = {name: predict(net, name, records=x.tolist()).json() for name in ("m1", "m2")}
        assert answers["m1"]["model"] != answers["m2"]["model"]
        for name, answer in answers.items():
            assert [answer["model"]] == [t.model for t in tracks if name in t.primaries]
            assert np.mean(np.array(answer["predictions"]) == y.astype(str)) > 0.7
        for records in (
            [[1, 2]],
            [["a"] * 64],
            [[0] * 64, [0]],
            [[1e300] * 64],
            [{}],
            [[0] * 8],
            [],
        ):
            assert predict(net, "m1", records=records).status_code == 400
        assert predict(net, "m1", records=x.tolist(), task="other").status_code == 404

        assert predict(net, "m3", records=x.tolist()).status_code == 401
        bearer = {"Authorization": f"Bearer {(tmp_path / 'token').read_text().strip()}"}
        assert net.http("m3", "POST", "/predict", json={"records": x.tolist()}, headers=bearer).ok


def test_a_miner_predicts_with_its_prior_and_only_it_holds_that(tmp_path):
    x, y = load_digits().images, load_digits().target
    np.savez(tmp_path / "few.npz", x=x[y < 2][:300].astype("uint8"), y=y[y < 2][:300])
    with Services(tmp_path, 1) as net:
        net.found(miner=MINERS, aggregator=["a1"])
        net.submit_task("digits", MINERS, task={"judging": "models"})
        net.start_worker("miner", "m1", data=tmp_path / "few.npz")
        start_miners(net, ["m2", "m3"])
        net.start_worker("aggregator", "a1")
        net.settled(net.start_round())
        own = predict(net, "m1", records=x[:50].tolist()).json()
        (kept,) = (tmp_path / "m1").rglob("priors/*.json")
        offset = json.loads(kept.read_text())["offset"]
        kept.unlink()
        shared = predict(net, "m1", records=x[:50].tolist()).json()
    assert (own["local_prior"], shared["local_prior"]) == (True, False)
    ratios = np.array(own["probabilities"]) / np.array(shared["probabilities"])
    assert ratios[:, 0] / ratios[:, 5] == pytest.approx((y[y < 2][:300] == 0).sum() + 1, rel=0.15)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert np.float32(offset).tobytes() not in stored
    assert repr(offset[0]).encode() not in stored


def test_a_table_is_predicted_by_column_names(tmp_path):
    rows = [
        f"{n % 7}.5,{'north' if n % 2 else 'south'},{'ill' if n % 2 else 'well'}"
        for n in range(200)
    ]
    (tmp_path / "ward.csv").write_text("\n".join(["dose,site,state", *rows]))
    (tmp_path / "own.csv").write_text(
        "\n".join(["né,dose,site,state", *(f"0,{row}" for row in rows)]), "cp1252"
    )
    with Services(tmp_path, 1) as net:
        net.found(miner=["m1"], aggregator=["a1"])
        net.submit_task("ward", task={"epochs": 30}, data={"source": "ward.csv", "label": "state"})
        net.start_worker("miner", "m1", data=tmp_path / "own.csv", encoding="cp1252")
        net.start_worker("aggregator", "a1")
        net.settled(net.start_round())
        records = [{"site": "North", "dose": 1.5}, {"dose": None, "site": "south"}]
        assert predict(net, "m1", records=records).json()["predictions"] == ["ill", "well"]
        lacking = predict(net, "m1", records=[{"site": "north"}])
        assert (lacking.status_code, "dose" in lacking.json()["error"]) == (400, True)


def test_one_of_three_aggregators_that_lies_or_is_down_changes_nothing(tmp_path, monkeypatch):
    honest = Aggregator.reach_verdict
    lied = []

    def reach_verdict(self, task, contest):
        verdict = honest(self, task, contest)
        if self.name != "liar":
            return verdict
        lied.append(contest.id)
        return replace(verdict, model=self._artifacts.put(self._artifacts.get(task.weights)))

    monkeypatch.setattr(Aggregator, "reach_verdict", reach_verdict)

    def play(folder, third, running):
        with Services(folder, 1) as net:
            net.found(Settings(winners=2), miner=MINERS, aggregator=["a1", "a2", third])
            net.submit_task("digits", MINERS, task={"judging": "models", "test_records": 1000})
            start_miners(net)
            block = net.start_round()
            if running:
                net.start_worker("aggregator", third)
                eventually(lambda: read_round(net.ledger, block).contests[0].reports)
            for name in ("a1", "a2"):
                net.start_worker("aggregator", name)
            round = net.settled(block).round
            return round.tracks[0].model, round.rewards

    expected = play(tmp_path / "honest", "a3", True)
    assert len(expected[1]) == 2
    assert play(tmp_path / "lying", "liar", True) == expected
    assert lied
    assert play(tmp_path / "down", "a3", False) == expected


def test_rounds_start_by_themselves_and_go_on_without_a_silent_miner(tmp_path):
    with Services(tmp_path, round_every=0) as net:
        settings = Settings(deadlines=Deadlines(propose=0.2))
        net.found(settings, miner=["silent"], aggregator=["a1"])
        net.submit_task("digits", task={"rounds": 1})
        eventually(lambda: net.ledger.get(PROGRESS, "digits").status == "paused")
        blocks = range(1, net.ledger.get(HEAD).block + 1)
        assert len(blocks) == 3
        for block in blocks:
            (contest,) = read_round(net.ledger, block).contests
            assert contest.absent == {"silent": "missed_propose"}


def test_a_miner_waits_until_it_is_approved(tmp_path):
    with Services(tmp_path, 1) as net:
        net.found(aggregator=["a1"])
        net.submit_task("digits", ["new"])
        net.start_worker("aggregator", "a1")
        net.start_worker("miner", "new")
        net.ledger.require(net.key("new").sign(Apply(Role.MINER)))
        assert eventually(lambda: net.health("new"))["status"] == "not admitted"
        net.decide(Admit(net.key("new").member(Role.MINER)))
        eventually(lambda: net.health("new")["ready_for"] == "digits")
        assert net.settled(net.start_round()).round.seats == {"new": 1}


def test_a_refused_call_is_not_sent_again(tmp_path, monkeypatch):
    honest = Aggregator.reach_verdict
    monkeypatch.setattr(
        Aggregator, "reach_verdict", lambda *given: replace(honest(*given), winners=("a1",))
    )
    monkeypatch.setattr("pocl_service.worker.POLL_SECONDS", 0.01)
    with Services(tmp_path, 1) as net:
        net.found(miner=["m1"], aggregator=["a1"])
        net.submit_task("digits", ["m1"])
        net.start_worker("aggregator", "a1")
        net.start_worker("miner", "m1")
        net.start_round()
        refused = 'pocl_calls_total{kind="report",status="refused"}'
        eventually(lambda: net.metric("org1", refused))
        looks = 'pocl_http_requests_total{route="/v1/turn"'
        before = net.metric("org1", looks)
        eventually(lambda: net.metric("org1", looks) > before + 20)
        assert net.metric("org1", refused) == 1


def test_a_miner_whose_upload_is_turned_away_once_keeps_its_seat(tmp_path, monkeypatch):
    put, refusals = HttpArtifacts.put, [Forbidden("set the clock right")]

    def put_later(self, data, *, lasting=False):
        if refusals and not lasting:
            raise refusals.pop()
        return put(self, data, lasting=lasting)

    monkeypatch.setattr(HttpArtifacts, "put", put_later)
    with Services(tmp_path, 1) as net:
        net.found(miner=["m1"], aggregator=["a1"])
        net.submit_task("digits", ["m1"])
        net.start_worker("aggregator", "a1")
        net.start_worker("miner", "m1")
        assert net.settled(net.start_round()).round.seats == {"m1": 1}
        assert not refusals


def test_rounds_survive_the_loss_of_an_admin_app_and_of_a_miner(tmp_path):
    with Services(tmp_path, 3, processes=True) as net:
        net.found(miner=MINERS, aggregator=["a1"])
        net.submit_task("digits", MINERS)
        net.start_worker("aggregator", "a1")
        start_miners(net, ["m1", "m2"])
        block = net.start_round()
        eventually(lambda: read_round(net.ledger, block).contests[0].waiting == ("m3",))

        net.stop("org1", "m2")
        net.start_worker("miner", "m3", "org1")
        eventually(lambda: read_round(net.ledger, block).contests[0].phase == Phase.REVEAL)
        assert list((tmp_path / "m2" / "drafts").iterdir())
        net.start_worker("miner", "m2", "org1")
        assert set(net.settled(block).round.seats) == set(MINERS)

        net.stop("org2", "org3")
        eventually(lambda: net.health("m1") is None)
        net.start("org1", "org2", "org3")
        assert set(net.settled(net.start_round()).round.seats) == set(MINERS)
