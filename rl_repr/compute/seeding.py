"""Random streams, named by what they are for and never by where they run."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, index: int = 0, since: int = 0) -> np.random.Generator:
    """The generator for one purpose and one environment or group.

    Args:
        since: The run's steps when the stream starts anew, so that it replays nothing.
    """
    key = (zlib.crc32(purpose.encode()), index, *([since] if since else []))
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for another library's generator; ALE takes 31 bits at most."""
    return int(rng.integers(2**31))
