"""Who may name an artifact, and who may read it."""

import pytest
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl_chaincode.ballots import assigned, committee
from pocl_chaincode.calls import Propose, Reveal, SubmitTask, commitment
from pocl_chaincode.encoding import digest
from pocl_chaincode.receipts import find_artifacts
from pocl_chaincode.records import Admit, Phase, Role

BY_RECORDS = replace(TASK, judging="records")


@pytest.mark.parametrize(
    ("task", "phase", "artifact", "needing"),
    [
        (TASK, Phase.SEAL, "weights", committee),
        (TASK, Phase.VOTE, "weights", committee),
        (BY_RECORDS, Phase.PREDICT, "records", assigned),
        (BY_RECORDS, Phase.VOTE, "predictions", committee),
    ],
)
def test_an_entry_goes_to_those_who_need_it_while_they_do(task, phase, artifact, needing):
    team = Consortium(miners=12).submit(task)
    team.start()
    contest = team.reach(phase)
    entry = contest.proposals["m1"]
    assert team.readers(getattr(entry, artifact)) == {"a1", *needing(contest, "m1")}
    if task is BY_RECORDS:
        assert team.readers(entry.weights) == {"a1"}
    team.finish()
    assert team.readers(getattr(entry, artifact)) == {"a1"}


@pytest.mark.parametrize("phase", [Phase.REVEAL, Phase.PREDICT, Phase.AGGREGATE])
def test_a_call_names_only_what_a_majority_signed_for_to_its_sender(phase):
    team = Consortium(governors=3).submit(BY_RECORDS)
    team.start()
    name = team.reach(phase).waiting[0]
    body = team.answer(team.view, team.contest, name)
    good = team.receipts(name, *find_artifacts(body))
    first = next(iter(good))
    for bad in (
        {},
        {"org1": good[first]["org1"]},
        dict.fromkeys(good[first], good[first]["org1"]),
        team.receipts("m4" if name != "m4" else "m1", first)[first],
        team.receipts(name, digest("other"))[digest("other")],
        {"org1": b"short", "org2": good[first]["org2"] + b"long", "org3": good[first]["org3"]},
    ):
        (outcome,) = team.ledger.send([team.key(name).sign(body, None, good | {first: bad})])
        assert (outcome.status, outcome.code) == ("busy", "too_few_receipts")
        assert name in team.contest.waiting
    del good[first]["org2"]
    team.ledger.require(team.key(name).sign(body, None, good))


def test_a_miner_that_names_the_coming_model_first_locks_nobody_out():
    team = Consortium().submit()
    team.rule("m4", "inbound", "m1", "m2", "m3")
    main, solo = sorted(team.start().contests, key=lambda contest: -len(contest.roster))
    model = digest("model", main.id)
    team.do("m4", Propose(1, solo.id, commitment("m4", solo.id, model, None), (1, 1)))
    team.step()
    team.do("m4", Reveal(1, solo.id, model))
    team.finish()
    assert team.readers(model) == {*team.miners, "a1", "g1", "g2", "requester"}


def test_a_requester_reads_its_own_tasks_artifacts_and_no_others():
    team = Consortium().submit(replace(TASK, rounds=1))
    model = team.play().round.tracks[0].model
    team.decide(Admit(team.key("rival").member(Role.REQUESTER)))
    theft = SubmitTask(replace(TASK, name="theft", weights=model))
    own = team.receipts("rival", TASK.blueprint)
    assert not team.ledger.send([team.key("rival").sign(theft, None, own)])[0].accepted
    team.do("rival", SubmitTask(replace(TASK, name="alike")))
    assert {"requester", "rival"} <= team.readers(TASK.blueprint)
    assert "rival" not in team.readers(model)
    assert "requester" not in team.readers(team.play().round.tracks[0].model)
