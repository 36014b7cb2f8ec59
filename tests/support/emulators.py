"""Emulators with the habits of real ones, named as `emulators:Id`."""

import atexit
import ctypes
import os
import sys
from pathlib import Path

import gymnasium as gym

from unusual import Global, Showing


class Single(Global):
    """One at a time in a process. Actions above 1 make it go wrong."""

    taken = False

    def __init__(self, render_mode=None):
        if Single.taken:
            raise RuntimeError("one emulator in a process")
        Single.taken = True
        super().__init__(render_mode)
        os.write(1, b"booted\n")

    def step(self, action):
        if action > 1:
            [lambda: 1 / 0, sys.exit, lambda: os._exit(0)][action - 2]()
        return super().step(action)

    def close(self):
        Single.taken = False


class Locking(Showing):
    """One at a time on a machine."""

    def __init__(self):
        super().__init__()
        Path("emulator.lock").touch(exist_ok=False)

    def close(self):
        Path("emulator.lock").unlink()


class Noisy(Showing):
    def __init__(self):
        super().__init__()
        atexit.register(print, "at exit")
        atexit.register(os.write, 1, b"natively at exit\n")

    def step(self, action):
        os.write(1, b"written\n")
        ctypes.CDLL(None).printf(b"buffered\n")
        print("printed", file=sys.__stdout__)
        return super().step(action)


class Brief(Showing):
    """Is over at every third step, and then shows the brightness `last`."""

    last = 0

    def step(self, action):
        frame, reward, *_ = super().step(action)
        if over := self.steps % 3 == 0:
            frame[:] = self.last
        return frame, reward, over, False, {}


gym.register("Brief-v0", Brief)
gym.register("Single-v0", Single)
gym.register("Locking-v0", Locking)
gym.register("Noisy-v0", Noisy, max_episode_steps=5)
