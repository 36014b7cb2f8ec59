"""Faster ways to run the same update. Agents mark their methods, and the learner wraps them."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from pydantic import Field
from torch import nn

from rl_repr.settings import Settings, Switch

Method = TypeVar("Method", bound=Callable[..., Any])


class LearnerConfig(Settings):
    """These settings speed up the learner. They can change rounding, but not the algorithm."""

    compile: Switch = Field(
        "auto",
        description="Each loss is compiled with torch.compile. With auto, only a GPU does this.",
    )
    cuda_graph: Switch = Field(
        "auto", description="On a GPU, each update is recorded as a CUDA graph and replayed."
    )
    overlap: bool = Field(
        False,
        description="On a GPU, batches and weights are copied through pinned memory during "
        "updates.",
    )
    deterministic: bool = Field(
        False,
        description="On a GPU, only deterministic kernels are used, so that a run repeats exactly.",
    )

    def compiles_on(self, device: torch.device) -> bool:
        return device.type == "cuda" if self.compile == "auto" else self.compile

    def records_on(self, device: torch.device) -> bool:
        return device.type == "cuda" and self.cuda_graph is not False


def compilable(method: Method) -> Method:
    """Mark a loss for `torch.compile`. It needs static shapes and torch's global generator."""
    method.compilable = True  # type: ignore[attr-defined]
    return method


def recordable(method: Method) -> Method:
    """Mark an update step that can be recorded as a CUDA graph.

    It must read no value back from the device, and branch only on its arguments. A scheduled
    setting is a tensor that is filled in place, so a recorded step follows it.
    """
    method.recordable = True  # type: ignore[attr-defined]
    return method


def marked(agent: nn.Module, mark: str) -> list[tuple[object, str]]:
    """List the owner and name of each marked method. An override inherits the mark."""
    owners = {id(owner): owner for owner in (*agent.modules(), *vars(agent).values())}
    return [
        (owner, name)
        for owner in owners.values()
        for name in dict.fromkeys(
            name
            for ancestor in type(owner).__mro__
            for name, member in vars(ancestor).items()
            if hasattr(member, mark)
        )
    ]
