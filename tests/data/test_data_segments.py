import msgspec
import pytest
import yaml

from pocl_learning.data.segments import Segment, withhold
from pocl_learning.data.sources import Reading, dump_records, load_own, load_records, load_source
from pocl_learning.data.splits import hold_out
from pocl_learning.errors import BadInput

VISITS = """age,site,consent,ward,grade
1,north,yes,A,7
2,South,No,B,8
3,NORTH,yes,,8
4,south,no,A,7.0
5,east,yes,B,8
"""


def segment(text):
    return msgspec.convert(yaml.safe_load(text), Segment)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "visits.csv").write_text(VISITS)
    return tmp_path / "visits.csv"


@pytest.fixture
def schema(path):
    return load_source(path, Reading(label="grade", ignore=("ward", "consent")), 0).schema


@pytest.mark.parametrize(
    ("segments", "left"),
    [
        (["{label: [7]}"], [2, 3, 5]),
        (["{column: Grade, values: ['8']}"], [1, 4]),
        (["{column: site, values: [north, east]}"], [2, 4]),
        (["{column: ward, values: [a, '']}"], [2, 5]),
        (["{column: consent, values: [no]}"], [1, 3, 5]),
        (["{column: age, values: [2.0]}"], [1, 3, 4, 5]),
        (["{rows: [4, 100]}"], [1, 2, 3]),
        (["{label: [7]}", "{rows: [2, 2]}"], [3, 5]),
    ],
)
def test_segments_are_withheld(segments, left, path, schema):
    kept = withhold(load_own(path, schema), [segment(text) for text in segments], schema)
    assert kept.x[:, 0].tolist() == left


def test_a_column_of_the_model_can_be_withheld_from_an_artifact(path, schema):
    records = load_records(dump_records(load_own(path, schema)), schema)
    kept = withhold(records, [segment("{column: site, values: [north]}")], schema)
    assert kept.x[:, 0].tolist() == [2, 4, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{label: [9]}", "'9', which is not in the task's classes"),
        ("{column: city, values: [north]}", "the column 'city'"),
        ("{column: site, values: [nort]}", r"'nort', which is not in column 'site' \('NORTH'"),
        ("{rows: [6, 9]}", "starts at row 6 of 5"),
    ],
)
def test_a_segment_that_cannot_be_applied_is_refused(text, message, path, schema):
    with pytest.raises(BadInput, match=message):
        withhold(load_own(path, schema), [segment(text)], schema)


@pytest.mark.parametrize(
    "text", ["{}", "{column: a}", "{label: [1], rows: [1, 2]}", "{rows: [3, 2]}", "{labels: [1]}"]
)
def test_a_malformed_segment_is_refused(text):
    with pytest.raises(msgspec.ValidationError):
        segment(text)


def test_what_remains_ignores_the_content_and_number_of_withheld_rows(path, schema):
    def remains(text):
        path.write_text(text)
        kept = withhold(
            load_own(path, schema), [segment("{column: site, values: [north]}")], schema
        )
        return [dump_records(part) for part in hold_out(kept, 0.3, 1)]

    changed = VISITS.replace("1,north,yes,A,7", '"9,5",north,no,C,8\n,north,,,7')
    without = "".join(line for line in VISITS.splitlines(True) if "north" not in line.lower())
    assert remains(VISITS) == remains(changed) == remains(without)
    assert remains(VISITS) != remains(VISITS.replace("5,east", "6,east"))
