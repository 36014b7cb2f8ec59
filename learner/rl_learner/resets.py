"""Resets with shrink-and-perturb (Ash and Adams 2020), as SR-SPR and BBF make them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rl_repr.agents import Agent
from rl_repr.agents.copies import find_copies
from rl_repr.agents.registry import build_agent
from rl_repr.compute.generators import GlobalGenerators


@torch.no_grad()
def reset(agent: Agent, updates: int) -> None:
    """Give each trained weight and its copies a new agent's value, and clear its optimiser state.

    A module's `at_reset` attribute may ask for its weights to be "shrunk" or "kept" instead.
    Everything is written in place, so compiled code and CUDA graphs stay valid.

    Args:
        updates: Those made so far. With the run's seed, they decide the new weights.
    """
    resets = agent.run.resets
    assert resets is not None
    shrunk, kept = (
        _weights(one for one in agent.modules() if getattr(one, "at_reset", None) == rule)
        for rule in ("shrunk", "kept")
    )
    new, apart = _new_agent(agent, f"reset at {updates}"), _weights(agent.reset_apart())
    usual = dict(new.named_parameters())
    other = dict(_new_agent(agent, f"other reset at {updates}").named_parameters()) if apart else {}
    originals = {name: copy.original for name, copy in find_copies(new).items()}
    weights = dict(agent.named_parameters())
    trained = {originals.get(name, name) for name, one in weights.items() if one.requires_grad}

    for name, weight in weights.items():
        if name not in usual or originals.get(name, name) not in trained or weight in kept:
            continue
        fresh = (other if weight in apart else usual)[name].to(weight.device)
        weight.lerp_(fresh, 1 - resets.kept if weight in shrunk else 1.0)
        for optimizer in agent.optimizers().values():
            for value in optimizer.state.get(weight, {}).values():
                if isinstance(value, Tensor):
                    value.zero_()


def _new_agent(like: Agent, purpose: str) -> Agent:
    run = like.run.model_copy(update={"precision": "fp32"})
    with GlobalGenerators(run.seed, purpose):
        return build_agent(run, like.spec, torch.device("cpu"))


def _weights(modules: Iterable[nn.Module]) -> set[Tensor]:
    return set(nn.ModuleList(modules).parameters())
