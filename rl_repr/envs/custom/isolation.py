"""Runs an environment in a child process, for emulators that allow one instance per process.

The child process runs this file as its main module.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from contextlib import suppress
from functools import partial
from typing import IO, Any

import cloudpickle
import numpy as np
import psutil
import torch

from rl_repr.envs.config import EnvConfig
from rl_repr.envs.custom.checked import CheckedEnv, Info
from rl_repr.errors import BadData, ConfigError
from rl_repr.signals import STOP_SIGNALS

_ATTRIBUTES = ("observation_space", "action_space", "metadata", "stacks_frames", "renders")

# The environments that have opened in this process.
_opened: set[str] = set()


def open_env(config: EnvConfig, seed: int = 0, **arguments: Any) -> "CheckedEnv | IsolatedEnv":
    """Open an environment here, or in a child process if it refuses a second instance."""
    try:
        env = CheckedEnv(config, seed, **arguments)
    except ConfigError:
        if config.id in _opened:
            with suppress(ConfigError, ChildProcessError):  # Report the first error.
                return IsolatedEnv(config, seed, **arguments)
        raise
    _opened.add(config.id)
    return env


class IsolatedEnv:
    """A `CheckedEnv` in a child process. It plays the same games as it would in this one."""

    def __init__(self, config: EnvConfig, seed: int, **arguments: Any) -> None:
        self.id = config.id
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._end = weakref.finalize(self, _end, self._process)
        found = self._ask(partial(CheckedEnv, config, seed, **arguments))
        self.observation_space, self.action_space, self.metadata = found[:3]
        self.stacks_frames, self.renders = found[3:]

    def reset(self, seed: int | None = None) -> tuple[Any, Info]:
        return self._ask(("reset", seed))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        return self._ask(("step", action))

    def render(self) -> np.ndarray:
        return self._ask(("render",))

    def close(self) -> None:
        try:
            if self._end.alive:
                self._ask(("close",))
        finally:
            self._end()

    def _ask(self, request: Any) -> Any:
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            _send(process.stdin, request)
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._end()
            raise ChildProcessError(
                f"The process of {self.id} ended with status {process.returncode}."
            ) from None
        except BaseException:
            self._end()  # Otherwise its late answer would be mistaken for the next one.
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Close the child's input, so that it exits cleanly, and kill it if it does not."""
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=5)
    process.kill()
    process.wait()


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()


def _serve(parent: psutil.Process) -> None:
    # Move the pipes to other descriptors, since an emulator may use standard input and output.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in (signal.SIGINT, *STOP_SIGNALS):  # The run needs it to finish the round.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    torch.set_num_threads(1)  # as in a collector

    while requests.peek(1):
        try:
            if callable(request := pickle.load(requests)):
                env = request()
                _send(answers, [getattr(env, name) for name in _ATTRIBUTES])
            else:
                _send(answers, getattr(env, request[0])(*request[1:]))
        except (ConfigError, BadData) as error:
            _send(answers, error)
        except Exception as error:  # Its class may not survive pickling.
            failure = RuntimeError(f"{type(error).__name__}: {error}")
            failure.add_note(traceback.format_exc())
            _send(answers, failure)


def _end_with(parent: psutil.Process) -> None:
    """Exit when the parent does. A stuck emulator would never notice that its input has closed."""
    parent.wait()
    os._exit(1)


if __name__ == "__main__":
    _serve(psutil.Process(int(sys.argv[1])))
