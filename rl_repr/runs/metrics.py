"""Writing a run's metrics as JSON lines and TensorBoard events, with steps that only rise."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rl_repr.files import despite_readers

FILE = "metrics.jsonl"

_LINE = TypeAdapter(dict[str, float])


class MetricsLog:
    """A run's metrics. Call `rewind_to` before adding the first line.

    Attributes:
        evaluated: The steps of the newest evaluation, or 0.
        latest: Each metric's newest value. It is replaced whole, so any thread may read it.
        held: While this is a list, `add` keeps its lines there, until `release`.
        listeners: Each is called with `size` after a new line, and by `notify`.
    """

    def __init__(self, directory: Path) -> None:
        self._file = directory / FILE
        self._events: Any = None
        self.evaluated, self.latest = 0, dict[str, float]()
        self.held: list[Mapping[str, float]] | None = None
        self.listeners: list[Callable[[int], None]] = []
        self._final_size: int | None = None

    @property
    def size(self) -> int:
        """The file's bytes, without the lines of `release_for_now`."""
        if self._final_size is not None:
            return self._final_size
        return self._file.stat().st_size if self._file.exists() else 0

    def rewind_to(self, steps: int, pretrained: int, *, set_aside: bool = True) -> None:
        """Cut the lines after a checkpoint, and set them aside in `metrics-lost.jsonl`."""
        from torch.utils.tensorboard.writer import SummaryWriter  # `status` must not load torch

        self.close()
        self._file.touch()
        self.evaluated, self.latest, self._final_size = 0, {}, None
        with self._file.open("r+b") as file:
            kept = 0
            for text in file:
                try:
                    line = _LINE.validate_json(text, strict=True)
                    reached = (line["steps"], line.get("pretraining/updates", 0))
                except (ValueError, KeyError):  # cut short by a kill, or damaged
                    break
                if reached > (steps, pretrained) or not text.endswith(b"\n"):
                    break
                kept += len(text)
            file.seek(kept)
            if (lost := file.read()) and set_aside:
                with self._file.with_name("metrics-lost.jsonl").open("ab") as aside:
                    aside.write(lost.rstrip(b"\n") + b"\n")
            file.truncate(kept)
        # TensorBoard's files are written late and cannot be cut, so they are made anew.
        for events in self._file.parent.glob("events.out.tfevents.*"):
            despite_readers(events.unlink)
        self._events = SummaryWriter(str(self._file.parent), flush_secs=10)
        with self._file.open("rb") as file:
            for line in map(json.loads, file):
                self._publish(line)

    def add(self, line: Mapping[str, float]) -> None:
        if self.held is None:
            self._write([line])
        else:
            self.held.append(line)
            self.latest = {**self.latest, **line}

    def release(self, first: Mapping[str, float] | None = None) -> None:
        """Write the lines that were held, after `first`."""
        held, self.held = self.held or [], None
        if lines := [first, *held] if first else held:
            self._write(lines)

    def release_for_now(self) -> None:
        """Like `release`, but unheard by listeners, since a resume puts a line before these."""
        if self.held:
            self._final_size = self.size
        self.release()

    def notify(self) -> None:
        for listener in self.listeners:
            listener(self.size)

    def close(self) -> None:
        events, self._events = self._events, None
        if events is not None:
            with suppress(OSError):  # a full disk has been reported by then
                events.close()

    def _write(self, lines: list[Mapping[str, float]]) -> None:
        with self._file.open("ab") as file:
            file.write(b"".join(json.dumps(line).encode() + b"\n" for line in lines))
        for line in lines:
            self._publish(line)
        self.notify()

    def _publish(self, line: Mapping[str, float]) -> None:
        self.latest = {**self.latest, **line}
        if "eval/mean" in line:
            self.evaluated = int(line["steps"])
        step, values = curves(line)
        for name, value in values.items():
            self._events.add_scalar(name, value, step)


def curves(line: Mapping[str, float]) -> tuple[int, dict[str, float]]:
    """Where on a chart's axis a line belongs, and the values to draw there."""
    # Pretraining takes no steps, so it is drawn against its own updates.
    axis = "pretraining/updates" if "pretraining/updates" in line else "steps"
    heading = axis.rpartition("/")[0]
    values = {name: x for name, x in line.items() if name != axis and name.startswith(heading)}
    return int(line[axis]), values


def printable(name: str) -> str:
    """A user's name for a number, with escapes for what would upset a terminal or UTF-8."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in name)


def info_metrics(heading: str, means: Mapping[str, float]) -> dict[str, float]:
    """The finite means of episodes' last `info`, named `HEADING/info/NAME`."""
    finite = {name: mean for name, mean in means.items() if math.isfinite(mean)}
    return {f"{heading}/info/{printable(name)}": mean for name, mean in finite.items()}
