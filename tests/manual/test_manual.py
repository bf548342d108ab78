"""The manual, as typed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from sklearn.datasets import load_wine

from pocl.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "POCL_HOME": str(tmp_path / ".pocl")}

    def run(script):
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        result = subprocess.run(["bash", "-ec", script], **options)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    yield run
    run("pocl network down")


def test_the_readmes_first_steps(shell, tmp_path):
    assert "audit passed" in shell(blocks(ROOT / "README.md", "sh")[0])
    assert (tmp_path / "digits.keras").exists()
    assert (tmp_path / "demo" / "report.html").exists()


@pytest.mark.fabric
def test_the_readmes_consortium(shell):
    output = shell(blocks(ROOT / "README.md", "sh")[1])
    assert "Round 2 of task digits" in output
    assert "audit passed" in output


@pytest.mark.parametrize("name", ["data", "exclusions", "experiments"])
def test_a_pages_example(shell, tmp_path, name):
    page = ROOT / "docs" / f"{name}.md"
    for block in blocks(page, "yaml"):
        if named := re.match(r"# (\S+\.yaml)\n", block):
            (tmp_path / named[1]).write_text(block)
    table = load_wine(as_frame=True).frame.rename(columns={"target": "diagnosis"})
    table.to_csv(tmp_path / "visits.csv", index=False)
    table.drop(columns="diagnosis").to_csv(tmp_path / "new-visits.csv", index=False)
    assert "Saved in" in shell(blocks(page, "sh")[0])


def test_the_python_examples(tmp_path):
    examples = [block for page in PAGES for block in blocks(page, "python")]
    subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, check=True)
    assert (tmp_path / "from-python" / "summary.json").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_option_and_link_that_a_page_names_exists(page):
    text = page.read_text()
    lines = "".join(text.split("```")[1::2]).splitlines()
    for line in (*re.findall(r"`(pocl [^`]+)`", text), *filter(re.compile("pocl .*").match, lines)):
        command, words = main, shlex.split(re.sub(r"[][]", "", line), comments=True)[1:]
        while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]*", words[0]):
            command = command.get_command(None, words.pop(0))
            assert command, line
        known = {"--help", *(option for param in command.params for option in param.opts)}
        assert {word for word in words if word.startswith("-")} <= known, line
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
