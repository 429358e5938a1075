"""Reports the progress of long-running work on standard error."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from pregel.units import escape_control_characters

_DELAY_SECONDS = 1.0  # shorter activities are not shown
_LOG_INTERVAL_SECONDS = 10.0
_POLL_SECONDS = 0.2
_logger = logging.getLogger("pregel")


@dataclass(eq=False)
class _Activity:
    name: str
    start_time: float
    detail: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.name, self.detail)))


class Progress:
    """A stack of nested activities, shown as a spinner on a terminal and otherwise as log lines.

    If `enabled` is None, it is shown only on a terminal.
    """

    def __init__(self, enabled: bool | None) -> None:
        self._enabled = sys.stderr.isatty() if enabled is None else enabled
        self._activities: tuple[_Activity, ...] = ()  # outermost first

    def log_note(self, note: str) -> None:
        """Send `note` to the "pregel" logger at level INFO, and print it if progress is shown."""
        _logger.info(line := escape_control_characters(note))
        if self._enabled:
            print(line, file=sys.stderr)

    def set_detail(self, detail: str) -> None:
        """Replace the text that follows the name of the innermost activity."""
        if self._activities:
            self._activities[-1].detail = detail

    @contextlib.contextmanager
    def track_activity(self, name: str) -> Iterator[None]:
        """Show `name` while the block runs. The outermost block owns the display thread."""
        if not self._enabled:
            yield
            return
        outer_activities, finished = self._activities, threading.Event()
        thread = threading.Thread(target=self._display, args=(finished,), daemon=True)
        try:
            self._activities = (*outer_activities, _Activity(name, time.monotonic()))
            if not outer_activities:
                thread.start()
            yield
        finally:
            finished.set()
            if thread.is_alive():
                thread.join()
            self._activities = outer_activities

    def _format_status(self) -> str:
        """Return the outer activities that have a detail, the innermost, and the elapsed time."""
        *outer_activities, innermost = activities = self._activities
        parts = [*(activity for activity in outer_activities if activity.detail), innermost]
        seconds = time.monotonic() - activities[0].start_time
        return escape_control_characters(f"{': '.join(map(str, parts))}, {seconds:.0f} s")

    def _display(self, finished: threading.Event) -> None:
        if not finished.wait(_DELAY_SECONDS):
            (self._show_spinner if sys.stderr.isatty() else self._print_status_lines)(finished)

    def _show_spinner(self, finished: threading.Event) -> None:
        from rich.console import Console
        from rich.progress import Progress as RichProgress
        from rich.progress import SpinnerColumn, TextColumn

        with RichProgress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # piped output must not move to standard error
        ) as display:
            task = display.add_task(self._format_status())
            while not finished.wait(_POLL_SECONDS):
                display.update(task, description=self._format_status())

    def _print_status_lines(self, finished: threading.Event) -> None:
        """Print a line for each activity that outlasts the delay, and one per log interval."""
        last_activity, last_time = None, self._activities[0].start_time
        while not finished.wait(_POLL_SECONDS):
            now, activity = time.monotonic(), self._activities[-1]
            is_new = activity is not last_activity and now - activity.start_time >= _DELAY_SECONDS
            if is_new or now - last_time >= _LOG_INTERVAL_SECONDS:
                last_activity, last_time = activity, now
                print(self._format_status(), file=sys.stderr)
