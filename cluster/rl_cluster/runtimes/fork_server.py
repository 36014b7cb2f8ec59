"""The program that a local run's worker processes are forked from, so that torch loads only once.

The driver cannot fork them itself, since its threads and its GPU context would not survive that.
It sends a socket for each new process. When the driver is gone, the server ends them all.
Given the role `worker`, the program is one such process instead.
"""

import importlib
import os
import signal
import socket
import sys
import warnings
from contextlib import suppress

from rl_cluster.faults.errors import Fault
from rl_cluster.faults.lost_output import forgiving_lost_output
from rl_cluster.runtimes.channel import Channel, Parcel, receive_descriptor
from rl_cluster.runtimes.host import Host, Report
from rl_repr.envs import rendering
from rl_repr.signals import STOP_SIGNALS, outlast_stop_signals

_SHARED_MODULES = ("rl_actors", "rl_cluster.driver.learner_setup")


def serve(driver: socket.socket) -> None:
    # The only threads are those of libraries that prepare for a fork.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    for module in _SHARED_MODULES:
        importlib.import_module(module)
    children = []  # They are never waited for, so no other process can take their ids.
    with suppress(EOFError, OSError):
        while True:
            with socket.socket(fileno=receive_descriptor(driver)) as end:
                if not (pid := os.fork()):
                    os.setsid()  # so that whatever an environment starts can be ended with it
                    driver.close()
                    _be_a_worker(Channel(end))
                children.append(pid)
    for pid in children:
        for kill in (os.kill, os.killpg):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)
    os._exit(0)  # unloading torch would take a second


def _be_a_worker(driver: Channel) -> None:
    def post(report: Report) -> None:
        try:
            driver.send(report)
        except OSError:  # the driver is gone
            os.killpg(0, signal.SIGKILL)

    def in_a_child() -> None:
        """An environment's own processes must end when it says so, and not pose as this one."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        driver.close()

    try:
        os.register_at_fork(after_in_child=in_a_child)
        driver.send(os.getpid())
        (name, key, sys.path[:], backends), _ = driver.receive()
        rendering.WORKING.update(backends)
        host = Host(name, key, post)
        while True:
            _answer(driver, host, name)
    finally:
        os._exit(1)


def _answer(driver: Channel, host: Host, name: str) -> None:
    (method, results), parcels = driver.receive()
    try:
        value = getattr(host, method)(*(parcel.open() for parcel in parcels))
        label, answers = "done", [Parcel.of(one) for one in (value if results > 1 else [value])]
    except Exception as error:
        fault = error if isinstance(error, Fault) else Fault(name, error)
        label, answers = "failed", [Parcel.of(fault)]
    driver.send(label, *answers)


if __name__ == "__main__":
    outlast_stop_signals()
    role, given = sys.argv[1], socket.socket(fileno=int(sys.argv[2]))
    given.set_inheritable(False)
    with forgiving_lost_output():
        if role == "server":
            serve(given)
        else:
            _be_a_worker(Channel(given))
