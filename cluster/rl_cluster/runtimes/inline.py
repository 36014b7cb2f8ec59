"""The runtime that makes every call at once in this process, for debuggers and for Windows."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import torch

from rl_cluster.faults.errors import WorkerLost
from rl_cluster.faults.watch import PATIENCE, POLL_SECONDS, Heartbeat
from rl_cluster.runtimes.base import Runtime
from rl_cluster.runtimes.in_process import InProcess, InProcessWorker
from rl_repr.compute.hardware import use_threads
from rl_repr.compute.progress import progress_count

if sys.platform == "win32":
    _SIGNAL = signal.SIGABRT  # a real abort ends the process whatever its handler does
else:
    _SIGNAL = signal.SIGURG  # ignored by default


@contextmanager
def inline_runtime(patience: float = PATIENCE) -> Iterator[Runtime]:
    """Open the inline runtime. Workers change torch's thread count, so restore it afterwards."""
    runtime = InProcess(patience)
    with ExitStack() as cleanup:
        cleanup.callback(use_threads, torch.get_num_threads())
        if threading.current_thread() is threading.main_thread():
            cleanup.enter_context(_interrupting_stuck_calls(runtime))
        yield runtime


@contextmanager
def _interrupting_stuck_calls(runtime: InProcess) -> Iterator[None]:
    """Watch for stuck calls, and end them with a signal, since nothing else can interrupt one."""
    over, verdicts = threading.Event(), dict[InProcessWorker | None, str]()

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
