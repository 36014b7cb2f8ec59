"""Clearing up after a private Ray whose servers were killed.

They die with the driver, but Ray's agents then spend a minute or more trying to tell them,
and its directory stays. Run as a script, this file waits for the driver's end of a pipe to close.
"""

import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def cleanup_if_killed(directory: str) -> Iterator[None]:
    """After the block, or if this process is killed, end what is left of the Ray in `directory`."""
    pids = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if any(directory in argument for argument in child.cmdline()):
                pids += [str(one.pid) for one in (child, *child.children(recursive=True))]
    command = [sys.executable, "-P", __file__, directory, *pids]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # a job's may reach it too
    # They are looked up now, since a `Process` refuses to signal a later holder of its id.
    processes = [one for one in psutil.process_iter() if str(one.pid) in sys.argv[2:]]
    sys.stdin.read()
    for one in processes:
        with suppress(psutil.NoSuchProcess):
            one.kill()
    psutil.wait_procs(processes, timeout=2)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
