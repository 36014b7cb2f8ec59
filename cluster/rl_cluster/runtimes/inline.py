"""The runtime that makes every call at once in this process, for debuggers and without Ray."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch

from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.faults.watch import PATIENCE, POLL_SECONDS, Heartbeat, Watch, this_process
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.stopwatch import Stopwatch, Usage, charged_to
from rl_repr.compute.hardware import use_threads
from rl_repr.compute.progress import progress_count
from rl_repr.envs.exits import exit_as_error

if sys.platform == "win32":
    _SIGNAL = signal.SIGABRT  # a real abort ends the process whatever its handler does
else:
    _SIGNAL = signal.SIGURG  # ignored by default


@dataclass(frozen=True)
class _InlineFuture:
    value: Any
    fault: Fault | None = None

    def result(self) -> Any:
        if self.fault is not None:
            raise self.fault
        return self.value


class _InlineWorker:
    def __init__(self, name: str, runtime: "_InlineRuntime", build: Callable[[], Any]) -> None:
        self.name, self.watch, self._runtime = name, Watch(runtime.patience), runtime
        self._stopwatch = Stopwatch()
        built = self._run(build)
        self.watch.started()
        self.target, self._build_fault = built.value, built.fault

    def call(self, method: str, *args: Any) -> _InlineFuture:
        if self._build_fault is not None:
            return _InlineFuture(None, self._build_fault)
        values = (arg.result() if isinstance(arg, _InlineFuture) else arg for arg in args)
        return self._run(lambda: getattr(self.target, method)(*values))

    def call_for_pair(self, method: str, *args: Any) -> tuple[_InlineFuture, _InlineFuture]:
        done = self.call(method, *args)
        return (
            (done, done)
            if done.fault
            else (_InlineFuture(done.value[0]), _InlineFuture(done.value[1]))
        )

    def process(self) -> _InlineFuture:
        return _InlineFuture(this_process(), self._build_fault)

    def usage(self) -> Usage | None:
        return None if self.target is None else self._stopwatch.usage()

    def kill(self) -> None:
        if hasattr(self.target, "close"):
            self.call("close")  # it may be too broken to close, which changes nothing
        self.target = None

    def _run(self, work: Callable[[], Any]) -> _InlineFuture:
        caller, self._runtime.busy = self._runtime.busy, self
        try:
            with charged_to(self._stopwatch), exit_as_error(f"The {self.name}"):
                return _InlineFuture(work())
        except Exception as error:
            return _InlineFuture(
                None, error if isinstance(error, Fault) else Fault(self.name, error)
            )
        finally:
            self._runtime.busy = caller
            self.watch.progressed()


@dataclass
class _InlineRuntime:
    patience: float
    busy: _InlineWorker | None = None

    def spawn(
        self, name: str, kind: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> _InlineWorker:
        return _InlineWorker(name, self, partial(kind, *args, **kwargs))


@contextmanager
def inline_runtime(patience: float = PATIENCE) -> Iterator[Runtime]:
    """Open the inline runtime. Workers change torch's thread count, so restore it afterwards."""
    runtime = _InlineRuntime(patience)
    with ExitStack() as cleanup:
        cleanup.callback(use_threads, torch.get_num_threads())
        if threading.current_thread() is threading.main_thread():
            cleanup.enter_context(_interrupting_stuck_calls(runtime))
        yield runtime


@contextmanager
def _interrupting_stuck_calls(runtime: _InlineRuntime) -> Iterator[None]:
    """Watch for stuck calls, and end them with a signal, since nothing else can interrupt one."""
    over, verdicts = threading.Event(), dict[_InlineWorker | None, str]()

    def interrupt(*_: object) -> None:
        # A debugger holds a call for as long as it likes.
        if (verdict := verdicts.pop(runtime.busy, None)) and not _debugged():
            raise WorkerLost(f"It {verdict}.")

    def watch() -> None:
        for beats in count():
            if over.wait(POLL_SECONDS):
                return
            verdicts.clear()
            if (busy := runtime.busy) and (
                verdict := busy.watch.poll(Heartbeat(beats, progress_count()))
            ):
                verdicts[busy] = verdict
                with suppress(OSError):
                    _interrupt_main()

    previous = signal.signal(_SIGNAL, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        signal.signal(_SIGNAL, previous or signal.SIG_DFL)


def _interrupt_main() -> None:
    if sys.platform == "win32":  # where a call that sleeps is interrupted only once it wakes
        _thread.interrupt_main(_SIGNAL)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)


def _debugged() -> bool:
    return sys.gettrace() is not None or "pydevd" in sys.modules
