"""Random streams. Each is keyed by its purpose, so results do not depend on where it runs."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, index: int = 0, since: int = 0) -> np.random.Generator:
    """Return the generator for one purpose and one environment or group.

    Args:
        since: The step at which the stream restarts, so that it does not repeat its numbers.
    """
    key = (zlib.crc32(purpose.encode()), index, *([since] if since else []))
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a seed for another library's generator. ALE accepts 31 bits at most."""
    return int(rng.integers(2**31))
