"""A worker process as a Ray actor. Its heartbeats go through Ray's key-value store."""

import ctypes
import json
import signal
import sys
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put

from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.faults.watch import Heartbeat
from rl_cluster.runtimes.host import Host, Report
from rl_cluster.runtimes.remote import Process
from rl_cluster.runtimes.stopwatch import Usage
from rl_repr.signals import outlast_stop_signals


class _Actor:
    def __init__(self, name: str, key: str) -> None:
        if sys.platform == "linux":  # a frozen or stuck worker cannot notice that Ray has gone
            set_parent_death_signal = 1  # from prctl.h
            ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
        outlast_stop_signals()
        self._host = Host(name, key, lambda report: _internal_kv_put(key, json.dumps(report)))

    def run(self, method: str, *args: Any) -> Any:
        return getattr(self._host, method)(*args)


class RayProcess(Process):
    travels = True

    def __init__(self, name: str, patience: float, options: dict[str, Any]) -> None:
        super().__init__(name, patience)
        # Ray's head would keep a record of each of the last 100,000 calls.
        options = options | {"enable_task_events": False}
        actor: Any = ray.remote(**options)(_Actor)
        self.actor = actor.remote(name, self.key)

    def submit(self, method: str, *args: Any, results: int = 1) -> list[Any]:
        if results == 1:
            return [self.actor.run.remote(method, *args)]
        return self.actor.run.options(num_returns=results).remote(method, *args)

    def get(self, reference: Any, seconds: float) -> Any:
        try:
            return ray.get(reference, timeout=seconds)
        except RayTaskError as error:
            cause: Any = error.cause
            if isinstance(cause, Fault):
                raise cause from None
            if isinstance(cause, RayError) or not isinstance(cause, Exception):
                cause = WorkerLost("A result that it needed was lost.")
            raise self._fault(cause, error) from None
        except TimeoutError:
            raise
        except RayError as error:
            raise self._fault(WorkerLost("Its process died."), error) from None

    def report(self) -> Report | None:
        if not (posted := _internal_kv_get(self.key)):
            return None
        heartbeat, usage = json.loads(posted)
        return Report(Heartbeat(*heartbeat), {name: x and Usage(*x) for name, x in usage.items()})

    def kill(self) -> None:
        ray.kill(self.actor)
        _internal_kv_del(self.key)

    def _fault(self, error: Exception, said_by_ray: RayError) -> Fault:
        error.__cause__ = RuntimeError(str(said_by_ray))
        return Fault(self.name, error)
