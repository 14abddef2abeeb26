"""The manual's fenced examples run as written, and its links resolve."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from studies import EXAMPLES_DIRECTORY, PROJECT_DIRECTORY
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app

PAGES = [PROJECT_DIRECTORY / "README.md", *sorted((PROJECT_DIRECTORY / "docs").glob("*.md"))]
LINK_PATTERN = re.compile(r"\]\((?P<target>[^)#]*)#?(?P<anchor>[^)]*)\)")
TESTED_COMMAND_PATTERN = re.compile("ordmark (?!compare|daily-grades|report)")


def read_code_blocks(language):
    """Return the text of each fenced block of ``language``, in the order of `PAGES`."""
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Change to a directory that has the examples' study.csv, with few rows, and the README's model.toml."""
    monkeypatch.chdir(tmp_path)
    _, data = ordmark.demo_study(subjects=30)
    data.query("TIME % 7 == 0").to_csv("study.csv", index=False)
    Path("model.toml").write_text(read_code_blocks("toml")[0])


def test_toml_examples_can_be_evaluated(example_directory):
    for block in read_code_blocks("toml"):
        assert ordmark.evaluate(ordmark.Model.from_toml(block), "study.csv", method="laplace").ofv > 0


def test_python_examples_give_converged_fits(example_directory):
    for block in read_code_blocks("python"):
        Path("example.py").write_text(block)
        assert runpy.run_path("example.py")["fit"].converged


@pytest.mark.slow
def test_shell_examples_succeed(example_directory):
    lines = [line for block in read_code_blocks("sh") for line in block.splitlines()]
    commands = [line for line in lines if TESTED_COMMAND_PATTERN.match(line)]
    assert commands
    for command in dict.fromkeys(commands):  # the README and the tutorial have the same fit command
        arguments = shlex.split(command)[1:]
        assert CliRunner().invoke(app, arguments).exit_code == 0, command


def test_link_targets_and_anchors_exist():
    for page in PAGES:
        for target, anchor in LINK_PATTERN.findall(page.read_text("utf-8")):
            target_path = page.parent / (target or page.name)
            target_text = target_path.read_text("utf-8", errors="replace")  # the target may be an image
            if anchor:
                heading = f"# {anchor.replace('-', ' ')}\n"
                assert heading in target_text.lower().replace("-", " "), (page, anchor)


def test_ci_runs_readme_test_command():
    test_command = read_code_blocks("sh")[1].strip()
    assert test_command in (PROJECT_DIRECTORY / ".ci/run").read_text()


@pytest.mark.slow
def test_paper_proportional_odds_fit_converges_to_negative_slope():
    """The fit must not stop in the region where the slope has the wrong sign."""
    paper = runpy.run_path(str(EXAMPLES_DIRECTORY / "paper.py"))
    study = paper["simulate_sunitinib_study"]("hand_foot.toml", subject_count=75)
    fit = ordmark.fit(paper["derive_model"](study.mctmm, family="po"), study.data)
    assert fit.converged
    assert fit.estimates["slope"] < 0
