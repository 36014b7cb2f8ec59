"""The installed command as a real process, to be signalled and inspected."""

import json
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from conftest import RL_REPR


def wait_until(condition, process=None):
    while not (found := condition()):
        assert process is None or process.poll() is None, Path("errors.txt").read_text()
        time.sleep(0.002)
    return found


def summary():
    with suppress(FileNotFoundError):
        return json.loads(Path("run/summary.json").read_text())
    return {"steps": 0, "restarts": 0}


def role(name):
    return psutil.Process(summary()["placement"]["roles"][name]["pid"])


def checkpoints():
    return sorted(Path("run/checkpoints").glob("step-*"))


@contextmanager
def running(arguments):
    """Trains into `run`, as the leader of a process group. Standard error goes to errors.txt."""
    command = [RL_REPR, "train", *arguments.split(), "--out", "run", "--preset", "smoke"]
    command += ["--threads", "1", "--device", "cpu", "log_every=10"]
    command += ["env.frame_size=36"] * ("frame_size" not in arguments)
    with Path("errors.txt").open("w") as errors:
        process = psutil.Popen(
            command, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def survivors(processes):
    """Those that have not ended within half a minute."""
    for _ in range(300):
        if not (alive := list(filter(_alive, processes))):
            break
        time.sleep(0.1)
    for process in alive:
        process.kill()
    return alive


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
