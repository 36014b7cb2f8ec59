"""Telling which of an agent's networks are copies of others."""

from typing import NamedTuple

from rl_repr.agents.base import Agent
from rl_repr.compute.weights import snapshot
from rl_repr.experience import sha256


class Copy(NamedTuple):
    """The array that another was built as a copy of, and whether that other one is trained."""

    original: str
    trained: bool


def find_copies(agent: Agent) -> dict[str, Copy]:
    """Find a new agent's target networks and moving averages, however it made them.

    Initial weights are random, so a module that equals an earlier one was copied from it. A module
    of constants, such as a normalisation, counts only as a part of a larger one.
    """
    originals, copies = dict[str, str](), dict[str, Copy]()
    for name, module in agent.named_modules(remove_duplicate=False):
        parameters, arrays = list(module.parameters()), snapshot(module)
        if not any(one.numel() > 1 and one.min() != one.max() for one in parameters):
            continue
        if (original := originals.setdefault(sha256(arrays), name)) != name:
            trained = any(one.requires_grad for one in parameters)
            copies |= {f"{name}.{key}": Copy(f"{original}.{key}", trained) for key in arrays}
    return copies
