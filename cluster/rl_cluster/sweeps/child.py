"""The process for one run of a sweep. The first line of its input says what to run."""

import json
import os
import signal
import sys
import threading

from rl_cluster.api.launch import launch
from rl_cluster.api.resolve import NewRun
from rl_cluster.faults.exit_status import reporting_errors
from rl_cluster.placement.flags import Placement
from rl_repr.recipes import schema
from rl_repr.remote import locate

assert sys.platform != "win32"  # where `sweep` is refused


def main() -> None:
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    with reporting_errors():
        config, out = schema.validate(job["settings"]), locate(job["directory"])
        request = NewRun(config, out, resume=True, allow_changed_code=job["allow_changed_code"])
        launch(request, Placement.from_flags(**job["placement"]))


def _stop_with_the_sweep() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the sweep's end of the pipe closes
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
