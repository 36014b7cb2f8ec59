"""The process for one run of a sweep. The first line of its input says what to run."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from rl_cluster.api.launch import launch
from rl_cluster.api.resolve import NewRun, ResumedRun
from rl_cluster.faults.exit_status import reporting_errors
from rl_cluster.placement.flags import Placement
from rl_repr.recipes import schema

assert sys.platform != "win32"  # where `sweep` is refused


def main() -> None:
    job = json.loads(sys.stdin.readline())
    directory, flags = Path(job["directory"]), job["placement"]
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    with reporting_errors():
        request: NewRun | ResumedRun
        if (directory / "config.yaml").is_file():
            steps, allowed = job["settings"]["steps"], job["allow_changed_code"]
            request = ResumedRun(directory, steps, allow_changed_code=allowed)
        else:
            request = NewRun(schema.validate(job["settings"]), directory)
        launch(request, Placement.from_flags(**flags))


def _stop_with_the_sweep() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the sweep's end of the pipe closes
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
