"""One run of a sweep, as a process of its own. Its order is the first line of its input."""

import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path

from rl_cluster.api.resuming import resume
from rl_cluster.api.training import start
from rl_cluster.faults.exit_status import reporting_errors
from rl_cluster.placement.flags import Placement
from rl_repr.recipes import schema

assert sys.platform != "win32"  # where `sweep` is refused


def main() -> None:
    order = json.loads(sys.stdin.readline())
    directory, flags, home = Path(order["directory"]), order["placement"], order["private_home"]
    # A private Ray dies with the sweep, and then nothing can be saved.
    ending = signal.SIGKILL if home else signal.SIGTERM
    threading.Thread(target=_end_with_the_sweep, args=[ending], daemon=True).start()
    if home:
        import ray

        workers = {"env_vars": {"HOME": home}}
        ray.init(flags["address"], runtime_env=workers, logging_level=logging.WARNING)
    with reporting_errors():
        if (directory / "config.yaml").is_file():
            steps, allowed = order["settings"]["steps"], order["allow_changed_code"]
            resume(directory, steps=steps, allow_changed_code=allowed, **flags)
        else:
            config = schema.validate(order["settings"])
            start(config, directory, Placement.from_flags(**flags), quiet=False)


def _end_with_the_sweep(ending: int) -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the sweep's end of the pipe closes
    os.kill(os.getpid(), ending)


if __name__ == "__main__":
    main()
