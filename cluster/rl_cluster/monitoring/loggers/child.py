"""A logger's process. Each line of its input is the size that `metrics.jsonl` now has."""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from rl_cluster.monitoring.loggers.services import SERVICES, Line
from rl_repr.files import write_whole
from rl_repr.runs import stored_settings
from rl_repr.runs.metrics import FILE
from rl_repr.runs.summary import entries_of
from rl_repr.signals import outlast_stop_signals

FOLDER = "loggers"  # in a run directory
END, FAILED = "end", "Logging failed: "
SECONDS_TO_END = 60

_LINES_AT_ONCE = 200


def main(name: str, project: str, directory: Path) -> None:
    outlast_stop_signals()
    sizes: SimpleQueue[int | None] = SimpleQueue()
    threading.Thread(target=_listen, args=[sizes], daemon=True).start()

    # The record has the logged run's `id`, and the `bytes` of metrics that it has been sent.
    file, record = directory / FOLDER / f"{name}.json", dict[str, Any]()
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(file.read_bytes())
        record = stored if stored["project"] == project else {}
    service = SERVICES[name](project, directory.resolve(), stored_settings.read(directory), record)
    record.update(project=project, bytes=record.get("bytes", 0))
    write_whole(file, json.dumps(record).encode())

    while (size := sizes.get()) is not None:
        record["bytes"] = min(record["bytes"], size)  # a rollback shortens the file
        for lines, reached in _batches(directory / FILE, record["bytes"], size):
            service.log(lines)
            record["bytes"] = reached
            write_whole(file, json.dumps(record).encode())
    service.finish(entries_of(directory))


def _listen(sizes: SimpleQueue[int | None]) -> None:
    """Keep the pipe empty, and end the process if a service holds it up once the run is over."""
    # Python could not exit while this thread held the lock of `sys.stdin`.
    with os.fdopen(os.dup(0)) as messages:
        for message in messages:
            if message.strip() == END:
                break
            sizes.put(int(message))
    sizes.put(None)
    time.sleep(SECONDS_TO_END)
    print(f"{FAILED}It was not done {SECONDS_TO_END} seconds after the run.", flush=True)
    os._exit(1)


def _batches(file: Path, start: int, stop: int) -> Iterator[tuple[list[Line], int]]:
    """The lines between two offsets, some at a time, each time with the offset after them."""
    if start == stop:
        return
    with file.open("rb") as opened:
        opened.seek(start)
        texts = opened.read(stop - start).splitlines(keepends=True)
    for first in range(0, len(texts), _LINES_AT_ONCE):
        lines = []
        for text in texts[first : first + _LINES_AT_ONCE]:
            start += len(text)
            with suppress(ValueError):  # a rollback has cut the file, and its message is to come
                lines += [line] if isinstance(line := json.loads(text), dict) else []
        yield lines, start


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    except Exception as error:
        # A server's address may hold a password.
        cause = re.sub(r"://\S*@", "://", " ".join(str(error).split())).rstrip(".")
        sys.exit(f"{FAILED}{type(error).__name__}: {cause}.")
