"""The default runtime, whose workers are plain processes on this machine. It opens no port."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.channel import Channel, Parcel, send_descriptor
from rl_cluster.runtimes.host import Report
from rl_cluster.runtimes.remote import Process, RemoteRuntime
from rl_repr.envs import rendering

_SECONDS_TO_END = 5
_OPEN_FILES = 10_240  # the most that macOS allows
_FORKS = sys.platform == "linux"  # macOS's frameworks do not work in a forked process

Reference = Future[Parcel]


_early: list["_ForkServer"] = []


@contextmanager
def early_fork_server() -> Iterator[None]:
    """Start the next runtime's server now, so that it loads torch while this process does."""
    _early.append(_ForkServer())
    try:
        yield
    finally:
        while _early:
            _early.pop().close(seconds=0)


@contextmanager
def local_runtime(patience: float) -> Iterator[Runtime]:
    with ExitStack() as cleanup:
        starter = _early.pop() if _early else _ForkServer() if _FORKS else _FreshProcesses()
        cleanup.callback(starter.close)
        runtime = RemoteRuntime(lambda name: _LocalProcess(name, patience, starter.start()))
        yield cleanup.enter_context(closing(runtime))


class _ForkServer:
    def __init__(self) -> None:
        self._process, self._socket = _launch("server")

    def start(self) -> Channel:
        if self._process.poll() is not None:
            self.close()
            self._process, self._socket = _launch("server")
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # if the server has just died, so has the worker
            theirs.setblocking(True)
            send_descriptor(self._socket, theirs.fileno())
        return Channel(ours)

    def close(self, seconds: float = _SECONDS_TO_END) -> None:
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        self._process.wait()


class _FreshProcesses:
    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self) -> Channel:
        process, ours = _launch("worker")
        self._processes.append(process)
        return Channel(ours)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()


def _launch(role: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    # Each worker and each result under way is an open file.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    ours, theirs = socket.socketpair()
    # Otherwise numpy would start a thread for each core, in every collector.
    variables = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    with theirs:
        theirs.setblocking(True)
        program = [sys.executable, "-P", "-u", "-m", "rl_cluster.runtimes.fork_server"]
        process = subprocess.Popen(
            [*program, role, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=2,  # standard output is for a command's result
            pass_fds=[theirs.fileno()],
            env=variables | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the driver
        )
    return process, ours


class _LocalProcess(Process):
    """One thread sends and another receives, so a frozen process never blocks the caller."""

    travels = False

    def __init__(self, name: str, patience: float, channel: Channel) -> None:
        super().__init__(name, patience)
        self._channel, self._pid = channel, 0
        self._report: Report | None = None
        self._unsent = SimpleQueue[tuple[str, list[Parcel | Reference], list[Reference]] | None]()
        self._unanswered = deque[list[Reference]]()
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._receiver.start()
        threading.Thread(target=self._send, daemon=True).start()

    def submit(self, method: str, *args: Any, results: int = 1) -> list[Reference]:
        references = [Reference() for _ in range(results)]
        parcels = [arg if isinstance(arg, Future) else Parcel.of(arg) for arg in args]
        self._unsent.put((method, parcels, references))
        if self.killed:
            _fail(references, self._lost())
        return references

    def get(self, reference: Reference, seconds: float) -> Any:
        return reference.result(seconds).open()

    def report(self) -> Report | None:
        return None if self.killed else self._report

    def kill(self) -> None:
        if self._pid:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
            self._receiver.join(_SECONDS_TO_END)  # its memory is free once its socket has closed
        self._channel.hang_up()
        self._unsent.put(None)

    def _send(self) -> None:
        with suppress(OSError):
            self._channel.send((self.name, self.key, sys.path, rendering.WORKING))
        for method, arguments, references in iter(self._unsent.get, None):
            try:
                parcels = [one.result() if isinstance(one, Future) else one for one in arguments]
                self._unanswered.append(references)
                self._channel.send((method, len(references)), *parcels)
            except Fault as fault:  # of the call that was to give an argument
                _fail(references, fault)
            except OSError:
                self._channel.hang_up()
                self._fail_unanswered()

    def _receive(self) -> None:
        try:
            self._pid, _ = self._channel.receive()
            while True:
                label, parcels = self._channel.receive()
                if isinstance(label, Report):
                    self._report = label
                elif label == "failed":
                    fault = parcels[0].open()
                    _fail(self._unanswered.popleft(), fault)
                else:
                    for reference, parcel in zip(self._unanswered.popleft(), parcels, strict=True):
                        reference.set_result(parcel)
        except Exception:  # Whatever broke the exchange, no more answers will come.
            self._channel.hang_up()
            self._fail_unanswered()

    def _fail_unanswered(self) -> None:
        with suppress(IndexError):
            while True:
                _fail(self._unanswered.popleft(), self._lost())

    def _lost(self) -> Fault:
        return Fault(self.name, WorkerLost("Its process died."))


def _fail(references: list[Reference], fault: Fault) -> None:
    for reference in references:
        with suppress(InvalidStateError):  # both threads may find that the process is gone
            reference.set_exception(fault)
