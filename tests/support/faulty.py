"""Environments and objectives that go wrong on cue. A cue is a file in the current directory."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from rl_cluster.runtimes.host import Host
from rl_repr.envs.toy import Catch
from rl_repr.objectives import Objective


def once(cue):
    with suppress(FileNotFoundError):
        Path(cue).unlink()
        return True
    return False


class Cued(Catch):
    """Most cues take effect from its 50th step, and each step adds a byte to `played`."""

    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, self.observation_space.shape, np.float32)
        self._steps = 0

    def step(self, action):
        frame, reward, *rest = super().step(action)
        with Path("played").open("a") as file:
            file.write(".")
        self._steps += 1
        time.sleep(0.02 * Path("slow").exists())
        if Host.current and "evaluator" in Host.current.workers:
            while Path("hold-evaluator").exists():
                time.sleep(0.1)
            if once("evaluator-crashes-once"):
                os._exit(1)
        elif self._steps >= 50 and Host.current and Path("crash").exists():
            os._exit(1)
        if self._steps >= 50:
            if once("raise-once") or Path("raise").exists():
                raise ZeroDivisionError("the simulator fell over")
            time.sleep(3600 * once("hang-once"))
            reward = np.inf if Path("infinite-reward").exists() else reward
            frame = frame * np.nan if Path("nan-frame").exists() else frame
        return frame, reward, *rest


class Chatty(Catch):
    def step(self, action):
        print("a step", flush=True)
        return super().step(action)


class Spoiler(Objective):
    """Adds nothing to the loss, unless cued. Each update adds a byte to `updated`."""

    def forward(self, context):
        with Path("updated").open("a") as file:
            file.write(".")
        time.sleep(0.1 * Path("slow-updates").exists())
        if Path("updated").stat().st_size > 31 and once("learner-raises-once"):  # one is the trial
            raise MemoryError("out of memory")
        return torch.full((len(context.frames),), np.nan if Path("nan-loss").exists() else 0), {}


gym.register("Cued-v0", Cued)
gym.register("Chatty-v0", Chatty)
