"""The process for one run of a sweep. The first line of its input says what to run."""

import json
import logging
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
    directory, flags, home = Path(job["directory"]), job["placement"], job["private_home"]
    # A private Ray dies with the sweep, and then nothing can be saved.
    ending = signal.SIGKILL if home else signal.SIGTERM
    threading.Thread(target=_end_with_the_sweep, args=[ending], daemon=True).start()
    if home:
        import ray

        workers = {"env_vars": {"HOME": home}}
        ray.init(flags["address"], runtime_env=workers, logging_level=logging.WARNING)
    with reporting_errors():
        request: NewRun | ResumedRun
        if (directory / "config.yaml").is_file():
            steps, allowed = job["settings"]["steps"], job["allow_changed_code"]
            request = ResumedRun(directory, steps, allow_changed_code=allowed)
        else:
            request = NewRun(schema.validate(job["settings"]), directory)
        launch(request, Placement.from_flags(**flags))


def _end_with_the_sweep(ending: int) -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the sweep's end of the pipe closes
    os.kill(os.getpid(), ending)


if __name__ == "__main__":
    main()
