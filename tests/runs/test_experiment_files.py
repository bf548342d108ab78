import json

import pytest

from experiments import pocl

GOOD = """\
task:
  model: mlp
  rounds: 2
data:
  source: digits
miners:
  - {name: m1, attributes: {country: NO}}
  - {name: m2, segments: {sevens: {label: [7]}}}
  - {name: m3}
rules:
  - {miner: m3, type: inbound, target: {country: NO}, until_round: 1}
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds: 2", "round: 2", "line 3: task.round: unknown key; did you mean rounds?"),
        ("rounds: 2", "rounds: two", "line 3: task.rounds: expected `int`"),
        ("rounds: 2", "rounds: 0", "line 3: task.rounds: expected `int` >= 1"),
        ("rounds: 2", "judging: votes", "line 3: task.judging: 'votes' is not one of"),
        ("rounds: 2", "aggregation: avg", "line 3: task.aggregation"),
        ("rounds: 2", "model: cnn", "line 3: task.model: this key is given twice"),
        ("task:", "protocol: paper\ntask:", "line 1: protocol: this key belongs under `task`"),
        ("  rounds: 2", "\trounds: 2", "line 3: this is not valid YAML"),
        ("model: mlp", "model: gone.keras", "line 2: task.model"),
        ("source: digits", "source: digit", "did you mean digits?"),
        ("source: digits", "samples: 9000", "line 4: data"),
        ("{name: m3}", "{name: m3, data: gone.npz}", "line 9: miners[2].data"),
        ("{name: m3}", "{name: m3, behaviour: nois}", "did you mean noise?"),
        ("{name: m3}", "{name: m 3}", "line 9: miners[2].name: a name has"),
        ("{name: m3}", "{name: m1}", "line 9: miners[2].name: m1 is taken"),
        ("label: [7]", "label: [17]", "line 8: miners[1].segments.sevens"),
        ("type: inbound", "type: inbond", "line 11: rules[0].type: 'inbond' is not one of"),
        ("miner: m3", "miner: m9", "line 11: rules[0]: there is no miner m9"),
        ("{country: NO}, until", "m9, until", "line 11: rules[0]: there is no miner m9"),
        ("{country: NO}, until", "{land: NO}, until", "rules[0]: no miner has an attribute land"),
        ("{country: NO}, until", "{country: SE}, until", "rules[0]: no other miner has"),
        ("target: {country: NO}", "from_round: 1", "rules[0]: a rule of type inbound needs"),
        ("until_round: 1", "until_round: 1, from_round: 2", "rules[0]: the rule ends in round 1"),
        ("type: inbound", "type: partial, segment: x", "rules[0]: m3 has no segment x"),
        ("rules:", "rules: []\nrules:", "rules: this key is given twice"),
    ],
)
def test_bad_input_exits_2_with_the_file_and_the_place(tmp_path, old, new, message):
    file = tmp_path / "bad.yaml"
    file.write_text(GOOD.replace(old, new))
    output = pocl("run", file, "--out", tmp_path / "run", code=2)
    assert message in output
    assert "bad.yaml" in output
    assert not (tmp_path / "run").exists()


def test_data_that_does_not_fit_the_model_is_refused(tmp_path):
    import keras

    keras.Sequential([keras.Input((5,)), keras.layers.Dense(10)]).save(tmp_path / "five.keras")
    (tmp_path / "bad.yaml").write_text(GOOD.replace("mlp", "five.keras"))
    assert "line 2: task.model" in pocl("run", tmp_path / "bad.yaml", code=2)


def test_a_bad_override_names_itself(tmp_path):
    (tmp_path / "e.yaml").write_text(GOOD)
    for override, message in [("task.round=3", "--set task.round: unknown"), ("x", "KEY=VALUE")]:
        assert message in pocl("run", tmp_path / "e.yaml", "--set", override, code=2)


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 100_000,
        "a: &a [*a]",
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
        "#" * (9 << 20),
    ],
    ids=["deep", "endless", "bomb", "large"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, text):
    (tmp_path / "e.yaml").write_text(text)
    output = pocl("tracks", tmp_path / "e.yaml", code=2)
    assert "nested" in output or "limit" in output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tracks_of_a_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "e.yaml").write_text(GOOD, encoding, newline="\r\n")
    everyone = ["m1", "m2", "m3"]
    assert json.loads(pocl("tracks", tmp_path / "e.yaml", "--json")) == {
        "clients": everyone,
        "rounds": {
            "1": {
                "tracks": [
                    {"members": everyone, "primaries": ["m1", "m2"]},
                    {"members": ["m2", "m3"], "primaries": ["m3"]},
                ],
                "withdrawn": [],
            },
            "2": {"tracks": [{"members": everyone, "primaries": everyone}], "withdrawn": []},
        },
    }


SCENARIO = """{"name": "x", "num_clients": 3, "expected_tracks_round_2": 1, "disagreements": {
  "client_0": [{"type": "outbound", "target": 1, "active_rounds": {"end": 1}}],
  "2": [{"type": "full", "active_rounds": {"start": 2, "end": null}}]}}"""


def test_tracks_of_a_scenario(tmp_path):
    (tmp_path / "s.json").write_text(SCENARIO)
    rounds = json.loads(pocl("tracks", tmp_path / "s.json", "--rounds", 2, "--json"))["rounds"]
    assert rounds["1"]["tracks"] == [
        {"members": [0, 1, 2], "primaries": [0, 2]},
        {"members": [1, 2], "primaries": [1]},
    ]
    assert rounds["2"] == {"tracks": [{"members": [0, 1], "primaries": [0, 1]}], "withdrawn": [2]}


@pytest.mark.parametrize("key", ["description", "comment", "note"])
def test_notes_in_a_scenario_change_nothing(tmp_path, key):
    noted = SCENARIO
    for beside in ('"num_clients"', '"type"', '"end"'):
        noted = noted.replace(beside, f'"{key}": "Client 2 leaves, in round 2.", {beside}')
    (tmp_path / "noted.json").write_text(noted)
    (tmp_path / "s.json").write_text(SCENARIO)
    plain = pocl("tracks", tmp_path / "s.json", "--json")
    assert pocl("tracks", tmp_path / "noted.json", "--json") == plain


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"target": 1', '"target": 1, "description": "Off", "enabled": false', "enabled: unknown"),
        ('"target": 1', '"target": 1, "note": {"end": 3}', "note: expected"),
        ("outbound", "outbond", "disagreements.client_0[0]: type"),
        ('"target": 1', '"target": "client_3"', "disagreements.client_0[0]: there is no miner 3"),
        ('"active_rounds": {"end"', '"active_round": {"end"', "did you mean active_rounds?"),
        ('"disagreements"', '"disagreement"', "did you mean disagreements?"),
        ('"2":', '"client_0":', "given twice"),
        ("]}}", "]}", "not valid JSON"),
    ],
)
def test_a_scenario_that_is_not_understood_is_refused(tmp_path, old, new, message):
    (tmp_path / "s.json").write_text(SCENARIO.replace(old, new))
    assert message in pocl("tracks", tmp_path / "s.json", code=2)
