"""Progress of long work on standard error: a bar on a terminal, and occasional lines elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.progress import Progress

START_DELAY_SECONDS = 1.0  # work that ends sooner shows no progress
LINE_INTERVAL_SECONDS = 5.0  # between lines, where standard error is a file or a pipe


class _Activity(NamedTuple):
    """A run of reports with one ``total``, the first of which came at ``start_time`` with ``initial_count`` done."""

    total: int | None
    initial_count: int
    start_time: float


class _ProgressDisplay:
    """Shows the latest report, from `START_DELAY_SECONDS` on. ``exit_stack`` removes the bar."""

    def __init__(self, exit_stack: ExitStack) -> None:
        self._exit_stack = exit_stack
        self._start_time = time.monotonic()
        self._due_seconds = START_DELAY_SECONDS
        self._activity = _Activity(None, 0, self._start_time)
        self._completed = 0
        self._text = ""
        self._bar: Progress | None = None
        self._lock = threading.Lock()
        # A long step that began before the delay ended, such as a compilation, makes no further report.
        self._timer = threading.Timer(START_DELAY_SECONDS, self._show_latest_report)
        self._timer.start()

    def stop_timer(self) -> None:
        """Cancel the first display, or wait for it to finish."""
        self._timer.cancel()
        self._timer.join()

    def show_report(self, description: str, completed: int, total: int | None) -> None:
        """Show ``description`` with ``completed`` of ``total``, unless it is too early for another report."""
        now = time.monotonic()
        with self._lock:
            if total != self._activity.total or completed < self._completed:
                self._activity = _Activity(total, completed, now)
            self._completed = completed
            self._text = description
            if total is not None:
                self._text += f": {completed:,} of {total:,}{self._format_remaining_time(total, now)}"
        self._show_latest_report()

    def _show_latest_report(self) -> None:
        """Update the bar or write a line, if there is a report and one is due."""
        with self._lock:
            elapsed_seconds = time.monotonic() - self._start_time
            if not self._text or elapsed_seconds < self._due_seconds:
                return
            if sys.stderr.isatty():
                self._update_bar(self._text, self._completed, self._activity.total)
            else:
                print(f"[{elapsed_seconds:4.0f} s] {self._text}", file=sys.stderr, flush=True)
                self._due_seconds = elapsed_seconds + LINE_INTERVAL_SECONDS

    def _format_remaining_time(self, total: int, now: float) -> str:
        """Return the time to reach ``total`` at the activity's mean rate up to ``now``, or "" if it has none yet."""
        new_count = self._completed - self._activity.initial_count
        if new_count == 0:
            return ""
        seconds = (now - self._activity.start_time) * (total - self._completed) / new_count
        return f", about {seconds:.0f} s left" if seconds < 120 else f", about {seconds / 60:.0f} min left"

    def _update_bar(self, text: str, completed: int, total: int | None) -> None:
        """Show ``text`` beside a bar at ``completed`` of ``total``. Without a ``total`` the bar pulses."""
        if self._bar is None:
            self._bar = self._exit_stack.enter_context(_create_bar())
            self._bar.add_task(text, total=total)
        task = self._bar.tasks[0]
        if total == task.total:
            self._bar.update(task.id, description=text, completed=completed)
        else:  # Rich cannot update a total to None
            self._bar.remove_task(task.id)
            self._bar.add_task(text, completed=completed, total=total)


def _create_bar() -> "Progress":
    """Return a Rich progress bar on standard error, which is erased when it stops."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    return Progress(
        BarColumn(),
        TextColumn("{task.description}", markup=False),  # a description may hold the user's names
        console=Console(file=sys.stderr, force_jupyter=False),
        transient=True,
        redirect_stdout=False,
    )


_display: ContextVar[_ProgressDisplay | None] = ContextVar("progress_display", default=None)


def report_progress(description: str, completed: int = 0, total: int | None = None) -> None:
    """Report the current activity, inside `show_progress`.

    Args:
        description: What is being done.
        completed: The units of work that are finished, if they can be counted.
        total: The units of work in all. Give it with ``completed``.
    """
    display = _display.get()
    if display is not None:
        display.show_report(description, completed, total)


@contextmanager
def show_progress(is_enabled: bool) -> Iterator[None]:
    """Show the reports that are made inside the block if ``is_enabled``, and hide them if not."""
    with ExitStack() as exit_stack:
        display = _ProgressDisplay(exit_stack) if is_enabled and sys.stderr is not None else None
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)
            if display is not None:
                display.stop_timer()
