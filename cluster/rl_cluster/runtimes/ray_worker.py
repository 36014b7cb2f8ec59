"""A worker as a Ray actor that sends heartbeats, and the handle that watches for them."""

import ctypes
import json
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put

from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.faults.watch import POLL_SECONDS, Heartbeat, Watch, this_process
from rl_cluster.runtimes.stopwatch import Stopwatch, Usage, charged_to
from rl_repr.compute.machine import keep_freed_memory
from rl_repr.compute.progress import progress_count
from rl_repr.envs.exits import exit_as_error


class _Host:
    """The actor. Its calls run one at a time, so heartbeats go through Ray's key-value store."""

    def __init__(self, heartbeat_key: str) -> None:
        if sys.platform == "linux":  # a frozen or stuck worker cannot notice that Ray has gone
            set_parent_death_signal = 1  # from prctl.h
            ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
        # Enough for a batch, but not for a checkpoint's pieces. The learner asks for more.
        keep_freed_memory(largest=4 * 2**20, total=8 * 2**20)
        self._stopwatch = Stopwatch()
        self._heartbeat = threading.Thread(
            target=_send_heartbeats, args=[heartbeat_key, self._stopwatch], daemon=True
        )

    def build(
        self, kind: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        # Unpickling the arguments has imported the worker's modules by now. Loading torch can
        # hold the GIL for long, and after a first heartbeat that would look like a freeze.
        self._heartbeat.start()
        self._target = kind(*args, **kwargs)
        return this_process()

    def call(self, method: str, *args: Any) -> Any:
        with (
            charged_to(self._stopwatch),
            exit_as_error(f"The {type(self._target).__name__.lower()}"),
        ):
            return getattr(self._target, method)(*args)


def _send_heartbeats(key: str, stopwatch: Stopwatch) -> None:
    for beats in count():
        _internal_kv_put(key, json.dumps([Heartbeat(beats, progress_count()), stopwatch.usage()]))
        time.sleep(POLL_SECONDS)


class RayWorker:
    """A handle that other actors can use too. Wait for `process` before relying on it."""

    def __init__(self, name: str, patience: float, options: dict[str, Any], *build: Any) -> None:
        self.name = name
        self._watch = Watch(patience)
        self._heartbeat_key = f"rl-repr/{uuid.uuid4()}"
        # Ray's head would keep a record of each of the last 100,000 calls.
        options = options | {"enable_task_events": False}
        actor: Any = ray.remote(**options)(_Host)
        self._handle = actor.remote(self._heartbeat_key)
        self._built = self._handle.build.remote(*build)

    def call(self, method: str, *args: Any) -> "_RayFuture":
        return _RayFuture(self._handle.call.remote(method, *_references(args)), self)

    def call_for_pair(self, method: str, *args: Any) -> tuple["_RayFuture", "_RayFuture"]:
        first, second = self._handle.call.options(num_returns=2).remote(method, *_references(args))
        return _RayFuture(first, self), _RayFuture(second, self)

    def process(self) -> "_RayFuture":
        return _RayFuture(self._built, self)

    def usage(self) -> Usage | None:
        return self._last_heartbeat()[1]

    def kill(self) -> None:
        ray.kill(self._handle)
        _internal_kv_del(self._heartbeat_key)

    def wait_for(self, reference: ray.ObjectRef) -> Any:
        while True:
            try:
                with charged_to(None):
                    value = ray.get(reference, timeout=POLL_SECONDS)
            except RayTaskError as error:
                raise self._fault_of(error) from None
            except GetTimeoutError:
                if verdict := self._watch.poll(self._last_heartbeat()[0]):
                    raise Fault(self.name, WorkerLost(f"It {verdict}.")) from None
            except RayError as error:
                raise Fault(
                    self.name, _with_detail(WorkerLost("Its process died."), error)
                ) from None
            else:
                (self._watch.started if reference is self._built else self._watch.progressed)()
                return value

    def _last_heartbeat(self) -> tuple[Heartbeat, Usage] | tuple[None, None]:
        if not (posted := _internal_kv_get(self._heartbeat_key)):
            return None, None
        heartbeat, usage = json.loads(posted)
        return Heartbeat(*heartbeat), Usage(*usage)

    def _fault_of(self, error: RayTaskError) -> Fault:
        """Return the fault that an inline run would raise. The learner passes on a shard's."""
        cause: Any = error.cause
        if isinstance(cause, Fault):
            return cause
        if isinstance(cause, RayError) or not isinstance(cause, Exception):
            cause = WorkerLost("A result that it needed was lost.")
        return Fault(self.name, _with_detail(cause, error))


def _with_detail(error: Exception, remote: RayError) -> Exception:
    """Attach Ray's message, which has the worker's own traceback, as the cause."""
    error.__cause__ = RuntimeError(str(remote))
    return error


@dataclass(frozen=True)
class _RayFuture:
    reference: ray.ObjectRef
    worker: RayWorker

    def result(self) -> Any:
        return self.worker.wait_for(self.reference)


def _references(args: tuple[Any, ...]) -> list[Any]:
    return [arg.reference if isinstance(arg, _RayFuture) else arg for arg in args]
