"""Writing a run's metrics as JSON lines and TensorBoard events, with steps that only rise."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rl_repr.files import despite_readers

_LINE = TypeAdapter(dict[str, float])


class MetricsLog:
    """A run's metrics. Call `rewind_to` before adding the first line.

    Attributes:
        evaluated: The steps of the newest evaluation, or 0.
        latest: Each metric's newest value. It is replaced whole, so any thread may read it.
    """

    def __init__(self, directory: Path) -> None:
        self._file = directory / "metrics.jsonl"
        self._events: Any = None
        self.evaluated, self.latest = 0, dict[str, float]()

    def rewind_to(self, steps: int, pretrained: int) -> None:
        """Move the lines that came after a checkpoint to `metrics-lost.jsonl`."""
        from torch.utils.tensorboard.writer import SummaryWriter  # `status` must not load torch

        self.close()
        self._file.touch()
        self.evaluated, self.latest = 0, {}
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
            if lost := file.read():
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
        with self._file.open("ab") as file:
            file.write(json.dumps(line).encode() + b"\n")
        self._publish(line)

    def close(self) -> None:
        events, self._events = self._events, None
        if events is not None:
            with suppress(OSError):  # a full disk has been reported by then
                events.close()

    def _publish(self, line: Mapping[str, float]) -> None:
        self.latest = {**self.latest, **line}
        if "eval/mean" in line:
            self.evaluated = int(line["steps"])
        # Pretraining takes no steps, so TensorBoard draws it against its own updates.
        axis = "pretraining/updates" if "pretraining/updates" in line else "steps"
        heading = axis.rpartition("/")[0]
        for name, value in line.items():
            if name != axis and name.startswith(heading):
                self._events.add_scalar(name, value, line[axis])
