"""Gives each environment its own state of the global `random`, numpy and torch generators."""

import random

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rl_repr.compute.seeding import draw_seed, stream


class GlobalGenerators:
    """Inside `with`, the global generators continue from where this object last left them.

    An environment's random numbers then depend only on its seed. It neither affects nor is affected
    by the other environments and the learner in its process.
    """

    def __init__(self, seed: int, purpose: str) -> None:
        rng = stream(seed, f"global generators for {purpose}")
        self._python = random.Random(draw_seed(rng)).getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(draw_seed(rng))
        self._torch = torch.Generator().manual_seed(draw_seed(rng)).get_state()

    def __enter__(self) -> None:
        self._callers_numpy = np.random.get_state(legacy=False)
        # `torch.manual_seed` reaches the GPUs' generators too, once they are in use.
        gpus = *torch.cuda.default_generators, torch.mps._default_mps_generator
        self._callers_gpus = [(one, one.get_state()) for one in gpus if one is not None]
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()
        for generator, state in self._callers_gpus:
            generator.set_state(state)
        # numpy makes normal numbers in pairs, and a change of bit generator drops the spare one.
        if self._callers_numpy["has_gauss"]:
            np.random.set_state(self._callers_numpy)

    def _swap(self) -> None:
        found = random.getstate(), get_bit_generator(), torch.get_rng_state()
        random.setstate(self._python)
        set_bit_generator(self._numpy)
        torch.set_rng_state(self._torch)
        self._python, self._numpy, self._torch = found
