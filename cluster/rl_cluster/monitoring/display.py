"""What a run shows on standard error: a bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

_SECONDS_BETWEEN_LINES = 15


class Display:
    """Prints messages and progress bars. It never reads markup, since users choose the names."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=12),
            TextColumn("{task.fields[state]}", markup=False),
            console=self._console,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )

    def say(self, text: str) -> None:
        self._console.print(text)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    @contextmanager
    def bar(self, name: str, total: int, unit: str, done: int = 0) -> Iterator["Bar"]:
        """Show a bar during the block. Bars may nest, as evaluation's does within training's."""
        progress = self._progress
        outermost = not progress.tasks
        if outermost:
            progress.start()
        task = progress.add_task(name, total=total, completed=done, state="")
        try:
            yield Bar(progress, task, unit)
        finally:
            if outermost and not progress.disable:
                progress.stop()
            progress.remove_task(task)


class Bar:
    """The progress of one long task, with its recent rate and the time left."""

    def __init__(self, progress: Progress, task: TaskID, unit: str) -> None:
        self._progress = progress
        self._task = next(found for found in progress.tasks if found.id == task)
        self._unit = unit
        self._last_line = time.monotonic()

    def show(self, done: int, note: str = "") -> None:
        task = self._task
        self._progress.update(task.id, completed=done)
        parts = [f"{done:,}/{task.total:,.0f} {self._unit}"]
        if not task.finished and task.speed and task.time_remaining is not None:
            parts.append(f"{task.speed:,.1f}/s")
            if task.time_remaining < timedelta.max.total_seconds():
                parts.append(f"{timedelta(seconds=task.time_remaining)} left")
        task.fields["state"] = state = ", ".join(filter(None, [*parts, note]))
        due = task.finished or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES
        if self._progress.disable and due:
            self._progress.console.print(f"{task.description}: {state}")
            self._last_line = time.monotonic()

    def forget_rate(self) -> None:
        """Estimate the time left afresh, since the work has changed."""
        self._progress.reset(self._task.id, completed=int(self._task.completed))
