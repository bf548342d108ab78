import csv
import io
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import pocl
from experiments import pocl as command
from pocl.cli import main
from pocl_admin.report import Report, plots
from pocl_admin.report.parts import Table
from pocl_admin.report.spreadsheets import write_csv
from pocl_chaincode.tables import ROUND


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_a_run_leaves_a_report_whose_tables_agree_with_its_summary(tmp_path):
    miners = [{"name": "a", "share": 3}, {"name": "b"}, {"name": "c"}]
    run = pocl.run({"task": {"rounds": 2, "winners": 2}, "miners": miners}, tmp_path / "run")
    again = tmp_path / "again.html"
    arguments = ["report", str(run.folder), "-o", str(again), "--csv", str(tmp_path)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert again.read_bytes() == (run.folder / "report.html").read_bytes()

    table = rows((tmp_path / "experiment-miners.csv").read_text())
    assert {
        r["miner"]: (int(r["records"]), int(r["seats"]), float(r["rewards"])) for r in table
    } == {
        name: (miner["records"], miner["wins"], miner["reward"])
        for name, miner in run.summary["miners"].items()
    }
    curve = rows((tmp_path / "experiment-test-accuracy.csv").read_text())
    assert [float(row["accuracy"]) for row in curve] == [
        round["tracks"][0]["metrics"]["accuracy"] for round in run.summary["rounds"]
    ]

    credit = rows((tmp_path / "experiment-credit.csv").read_text())
    last = json.loads(command("ledger", "round", "--from", run.folder, "--json"))["contests"][0]
    assert [(r["miner"], float(r["points"]), float(r["credit"])) for r in credit[:3]] == [
        (each["name"], each["points"], each["credit"]) for each in last["standings"]
    ]
    assert [(int(r["round"]), r["miner"]) for r in credit if r["outcome"] == "winner"] == [
        (round["round"], name)
        for round in reversed(run.summary["rounds"])
        for name in round["tracks"][0]["winners"]
    ]

    summary = run.folder / "summary.json"
    before = summary.read_bytes()
    result = CliRunner().invoke(main, ["report", str(run.folder), "-o", str(summary)])
    assert (result.exit_code, summary.read_bytes()) == (2, before)


def test_a_rounds_phases_add_up_to_its_time_though_contests_overlap(network):
    phases = rows(dict(Report(network.ledger, {}).spreadsheets())["digits-phases.csv"])
    for row, round in zip(phases, network.ledger.rows(ROUND).values(), strict=True):
        del row["round"]
        assert sum(map(float, row.values())) == pytest.approx((round.settled - round.opened) / 1000)


@given(st.text(st.sampled_from('=+-@ \t\r\n;,"a1')))
def test_no_cell_starts_a_formula_whatever_the_spreadsheet_splits_at(text):
    written = write_csv(Table.of("", "", ["name", "reason"], [["m1", text]], list))
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(written, newline=""), delimiter=delimiter):
            assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    assert rows(written)[0]["reason"].replace("'", "") == text


def test_a_negative_number_stays_a_number():
    assert write_csv(Table.of("", "", ["r2"], [[-1]], list)) == "r2\r\n-1\r\n"


def test_a_long_line_is_averaged_and_keeps_its_ends():
    line = plots.line("", [(1, 9), (2, 1), (3, 3), (4, 4), (5, 6), (6, 0)], "", most=4)
    assert line["y"] == [9, 2, 5, 0]


def test_neither_report_nor_dashboard_loads_more_than_it_needs():
    script = """
import sys, pocl_admin.report
assert "flask" not in sys.modules
import pocl_admin.dashboard, pocl.tasks.dashboard_tools
assert pocl.tasks.dashboard_tools.find_tools().choices()["task.model"]
assert not {"numpy", "pandas", "keras", "tensorflow", "plotly"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
