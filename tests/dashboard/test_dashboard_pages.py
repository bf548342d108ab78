import html
import re
from collections import Counter

import pytest
from busy_network import BusyNetwork, HurriedLedger, Operator, list_pages
from msgspec.structs import replace

from consortium import TASK
from pocl_admin.dashboard import context
from pocl_chaincode.calls import (
    Apply,
    ClosePhase,
    Decline,
    StartRound,
    SubmitTask,
    Support,
    Transfer,
)
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Admit, Issue, Role
from pocl_chaincode.tables import MEMBER, NETWORK, PROGRESS, ROUND
from pocl_chaincode.tables import TASK as TASKS
from pocl_ledger.accounts import read_supply
from pocl_ledger.members import read_motions


def links(text):
    return {html.unescape(link) for link in re.findall(r'href="([/?][^"#]*)', text)}


def test_every_page_shows_and_none_of_its_links_is_dead(network, operator):
    network.start()
    network.step(silent=["m3"])
    found = set()
    for path in list_pages(network.ledger).values():
        response = operator.get(path)
        assert response.status_code == 200, path
        here = path.partition("?")[0]
        found |= {here + link if link[0] == "?" else link for link in links(response.text)}
    assert len(found) > 100
    # The made-up weights are stored nowhere.
    for link in found - {link for link in found if link.endswith("/weights")}:
        assert operator.get(link).status_code == 200, link


def test_a_new_network_says_what_is_missing_on_every_page(tmp_path):
    with HurriedLedger(tmp_path / "ledger.sqlite") as ledger:
        network = BusyNetwork(ledger, 0)
        operator = Operator(ledger, tmp_path).log_in()
        assert "Admit a miner" in operator.get("/").text
        paths = ["/miners", "/tracks", "/ledger", "/ledger/calls", "/ledger/pool", "/governance"]
        assert {operator.get(path).status_code for path in paths} == {200}
        network.submit()
        paths += ["/tasks/t", f"/models/{TASK.weights}"]
        assert {operator.get(path).status_code for path in paths} == {200}
        assert "The ledger refused: the network has no miner" in operator.post("/rounds").text


@pytest.mark.parametrize(
    "path",
    ["/tasks/x", "/members/x", "/models/x", "/models/x/weights", "/ledger/blocks/99", "/?csv=x"],
)
def test_what_is_not_there_gets_a_page_that_says_so(operator, path):
    response = operator.get(path)
    assert (response.status_code, "<h1>Not found</h1>" in response.text) == (404, True)


def test_the_round_shows_who_has_answered_who_is_awaited_and_who_was_late(network, operator):
    network.start()
    network.step(silent=["m4"])
    everyone = operator.table("/", "tracks")[0]
    assert (everyone["phase"], everyone["answered"]) == ("propose", "m1 m2 m3")
    assert everyone["waiting for"] == "m4"

    (contest,) = network.view.awaiting("m4")
    network.ledger.clock = contest.deadline
    network.do("g1", ClosePhase(9, contest.id, contest.phase))
    everyone = operator.table("/", "tracks")[0]
    assert (everyone["phase"], everyone["late or absent"]) == ("reveal", "m4")
    network.finish()
    assert operator.table("/miners", "incidents")[0]["reason"] == "missed the propose deadline"


def test_seats_and_rewards_agree_with_the_blocks_and_the_wallets(network, operator):
    seats = sum((Counter(r.seats) for r in network.ledger.rows(ROUND).values()), Counter())
    balances = network.balances()
    rows = operator.table("/miners", "miners")
    assert len(rows) == 4
    for row in rows:
        assert int(row["seats"]) == seats[row["miner"]]
        assert round(float(row["rewards"]) * MONEY) == balances.get(row["miner"], 0)
    assert [row["miner"] for row in rows if row["disqualified"] != "0"] == ["m4"]


def test_the_tracks_page_tells_of_forks_catch_ups_and_rejoins(operator):
    changes = operator.table("/tracks", "changes")
    assert [(row["round"], row["what"], row["detail"][:8]) for row in changes] == [
        ("5", "rejoin", "m2 came "),
        ("3", "fork", "m2 came "),
        ("3", "catch-up", "played 2"),
        ("2", "fork", "m1 came "),
    ]
    assert [list(row.values())[1:] for row in operator.table("/tracks", "membership")] == [
        ["background", "primary", "primary", "primary"],
        ["primary", "background", "background", "left out"],
    ]


def test_a_model_shows_whose_influence_is_in_it(network, operator):
    def influence(block, miner):
        track = next(t for t in network.ledger.need(ROUND, block).tracks if miner in t.primaries)
        rows = operator.table(f"/models/{track.model}", "influence")
        return {row["miner"]: row["took part in steps"] for row in rows}

    assert influence(8, "m1") == {"m1": "1-8", "m2": "1-8", "m3": "1-8", "m4": "1"}
    assert influence(4, "m2") == {"m2": "1-4", "m3": "1-4", "m4": "1-4"}


def test_each_transfer_leads_to_the_page_of_its_block_that_lists_it(network, operator):
    sent = network.send_transfers(100)
    network.play()
    pages = set()
    for outcome in sent[::7]:
        text = operator.get(f"/ledger/calls/{outcome.id}").text
        for link in (link for link in links(text) if "place=" in link):
            assert f'sought">{outcome.note}<' in operator.get(link).text
            pages.add(re.search(r"transfers=(\d+)", link)[1])
    assert len(pages) > 1


def test_the_pool_and_the_blocks_hold_each_transfer_once(network, operator):
    network.send_transfers(5)
    waiting = operator.table("/ledger/pool", "waiting")
    settled = [r for n in range(1, 9) for r in operator.table(f"/ledger/blocks/{n}", "transfers")]
    assert len(waiting) == read_supply(network.ledger).waiting
    places = [row["place in the pool"] for row in waiting + settled]
    assert len(places) == len(set(places)) == 8 * 60 + 5


def test_a_call_that_is_sent_again_does_not_shift_the_calls_of_later_blocks(network, operator):
    opening = network.key("g1").sign(StartRound(9))
    network.ledger.require(opening)
    network.ledger.require(opening)
    network.finish()
    network.start()
    network.ask("w2", Transfer("w1", 10**12))
    rows = operator.table("/ledger/blocks/10/calls", "transactions")
    assert [(row["calls"], row["not accepted"]) for row in rows] == [
        ("1 start-round", ""),
        ("1 transfer", "1"),
    ]


def test_search_finds_names_hashes_and_blocks(network, operator):
    def kinds(query):
        return [row["kind"] for row in operator.table(f"/search?q={query}", "found")]

    track = network.view.round.tracks[0]
    assert kinds("m") == ["miner"] * 4
    assert kinds("digits") == ["task"]
    assert kinds("3") == ["block"]
    assert kinds(track.model[:6].upper()) == ["model"]
    assert kinds(track.contest) == ["contest"]
    assert kinds(track.id[:6]) == ["track"]
    assert kinds("9" * 30) == kinds("²") == kinds("") == []


def test_a_long_history_shows_at_once_and_says_how_much_is_unread(network, tmp_path, monkeypatch):
    monkeypatch.setattr(context, "patience", lambda: 0)
    operator = Operator(network.ledger, tmp_path).log_in()
    assert "Reading 7 earlier rounds" in operator.get("/miners").text
    monkeypatch.undo()
    assert "earlier round" not in operator.get("/miners", headers={"X-Refresh": "1"}).text


def test_tasks_keep_their_own_rounds(network, operator):
    network.submit(replace(TASK, name="second"))
    network.start()
    operator.post("/cancel-task", {"name": "digits"})
    assert network.ledger.need(PROGRESS, "digits").status == "cancelled"
    network.play(2)
    assert len(operator.table("/miners", "winners")) == 2
    assert len(operator.table("/miners?task=digits", "winners")) == 9
    assert operator.table("/miners?task=digits", "incidents")[0]["what"] == "void contest"


def test_the_dashboard_gives_its_own_approval_and_no_other(network, operator):
    motion = network.do("newcomer", Apply(Role.MINER)).note
    answer = operator.post("/governance/vote", {"motion": motion, "agree": "yes"})
    assert "pending, with 1 of 2 approvals" in answer.text
    assert operator.table("/governance", "proposals")[0]["approvals"] == "1 of 2 g1"
    assert network.ledger.get(MEMBER, "newcomer") is None
    assert "rejected" in operator.post("/governance/vote", {"motion": motion, "agree": "no"}).text


def test_proposals_take_amounts_and_settings_as_people_type_them(tmp_path):
    with HurriedLedger(tmp_path / "ledger.sqlite") as ledger:
        network = BusyNetwork(ledger, 1, governors=1)
        operator = Operator(ledger, tmp_path).log_in()

        def propose(kind, name, value=""):
            form = {"kind": kind, "name": name, "value": value}
            return operator.post("/governance/propose", form).text

        assert "has passed" in propose("issue", "w2", " 1.5 ")
        propose("setting", "reward_rate", "2.5")
        propose("setting", "deadlines.vote", "30")
        propose("remove", "m1")
        settings = ledger.need(NETWORK).settings
        assert (settings.reward_rate, settings.deadlines.vote) == (2_500_000, 30)
        assert ledger.need(MEMBER, "m1").removed
        assert "write an amount like 12.5" in propose("issue", "w2", "1,5")
        assert "bad setting" in propose("setting", "winners", "many")
        assert network.balances()["w2"] == 1_500_000


def test_without_keras_weights_download_and_the_rest_says_why_not(network, operator):
    weights = operator.artifacts.put(b"some weights")
    network.submit(replace(TASK, weights=weights))
    assert operator.get(f"/models/{weights}/weights").data == b"some weights"
    for response in (
        operator.get("/new-task"),
        operator.post("/new-task"),
        operator.get(f"/models/{network.view.round.tracks[0].model}/keras"),
    ):
        assert "runs without Keras" in response.text


def test_a_private_artifact_is_not_served_because_a_task_calls_it_a_model(network, operator):
    private = operator.artifacts.put(b"a test set")
    network.submit(replace(TASK, test_set=private))
    other = SubmitTask(replace(TASK, name="other", weights=private))
    assert not network.ledger.send([network.key("g1").sign(other)])[0].accepted
    assert operator.get(f"/models/{private}/weights").status_code == 404


def test_untrained_weights_are_not_handed_out_as_a_model(network, operator):
    network.submit(replace(TASK, weights=operator.artifacts.put(b"first")))
    page = f"/models/{network.ledger.need(TASKS, 't').weights}"
    assert "no round has trained them" in operator.get(f"{page}/keras").text


def test_a_paused_task_shows_its_cause_and_can_be_resumed(network, operator):
    for _ in range(3):
        block = network.start().round.block
        for contest in network.view.contests:
            for name in contest.waiting:
                network.do(name, Decline(block, contest.id, "<b>no disk</b>"))
    for page in ("/", "/tasks", "/tasks/digits"):
        assert re.search(
            r"nobody proposed a model \(m1.*: &lt;b&gt;no disk", operator.get(page).text
        )
    assert "in the queue again" in operator.post("/resume-task", {"name": "digits"}).text
    number = network.play().round.number
    rounds = [row["round"] for row in operator.table("/tasks/digits", "phases")]
    assert rounds == [str(n) for n in range(1, number + 1)]


def test_an_issue_is_paid_once_and_proposals_are_kept_or_withdrawn(network, operator):
    form = {"kind": "issue", "name": "m1", "value": "5"}
    operator.post("/governance/propose", form)
    network.do("g2", Support(Issue("m1", 5_000_000)))
    assert "has already passed" in operator.post("/governance/propose", form).text
    assert "is pending" in operator.post("/governance/propose", form | {"again": "on"}).text
    (motion,) = read_motions(network.ledger)
    assert "withdrawn" in operator.post("/governance/withdraw", {"motion": motion}).text
    decided = [(row["outcome"], row["for"]) for row in operator.table("/governance", "decided")]
    assert decided == [("withdrawn", "g1"), ("passed", "g1 g2")]


def test_the_buttons_say_whose_key_is_lacking_once_the_governor_is_replaced(network, tmp_path):
    network.decide(Admit(network.key("heir").member(Role.GOVERNOR, "org1")))
    operator = Operator(network.ledger, tmp_path / "artifacts").log_in()
    for answer in (operator.post("/rounds"), operator.post("/cancel-task", {"name": "digits"})):
        assert (answer.status_code, "lacks the key of heir" in answer.text) == (503, True)
