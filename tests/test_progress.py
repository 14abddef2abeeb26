"""Progress on standard error."""

import io
import sys
import threading
from types import SimpleNamespace

import pytest

from ordmark import progress
from ordmark.progress import report_progress, show_progress


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def no_start_delay(monkeypatch):
    monkeypatch.setattr(progress, "START_DELAY_SECONDS", 0)


def test_report_progress_is_silent_for_quick_work(capsys, monkeypatch):
    monkeypatch.setattr(progress, "START_DELAY_SECONDS", 3600)
    with show_progress(True):
        report_progress("Fitting")
    assert capsys.readouterr().err == ""


def test_report_progress_is_silent_when_disabled(capsys, no_start_delay):
    with show_progress(True), show_progress(False):
        report_progress("Fitting")
    report_progress("Fitting")
    assert capsys.readouterr().err == ""


def test_report_progress_writes_occasional_lines_to_a_file(capsys, no_start_delay, monkeypatch):
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 3600)
    with show_progress(True):
        report_progress("Bootstrap", 1200, 2000)
        report_progress("Bootstrap", 1201, 2000)
    lines = capsys.readouterr().err.splitlines()
    assert [line.split("] ")[1] for line in lines] == ["Bootstrap: 1,200 of 2,000"]


def test_report_progress_draws_a_bar_on_a_terminal(no_start_delay, monkeypatch):
    terminal = FakeTerminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress(True):
        report_progress("Compiling")
        report_progress("[bold]slope", 1, 4)
        report_progress("[bold]slope", 3, 4)
    assert "[bold]slope: 3 of 4" in terminal.getvalue()
    assert "━" in terminal.getvalue()
    assert sys.stderr is terminal


def test_report_progress_estimates_the_remaining_time_of_a_resumed_run(capsys, monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    with show_progress(True):
        clock.seconds = 10
        report_progress("Bootstrap", 100, 200)
        clock.seconds = 40
        report_progress("Bootstrap", 110, 200)
    assert capsys.readouterr().err.splitlines()[-1] == "[  40 s] Bootstrap: 110 of 200, about 4 min left"


def test_show_progress_shows_an_early_report_once_the_delay_ends(monkeypatch):
    was_written = threading.Event()
    stream = io.StringIO()
    stream.flush = was_written.set
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "START_DELAY_SECONDS", 0.2)
    with show_progress(True):
        report_progress("Compiling")
        assert was_written.wait(timeout=60)
    assert stream.getvalue().endswith("] Compiling\n")
