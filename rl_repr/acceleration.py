"""Faster ways to run the same update. Agents mark their methods, and the learner wraps them."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from pydantic import Field

from rl_repr.cuda_graphs import CudaRecorder, Recorder, Replayed
from rl_repr.progress import tick
from rl_repr.settings import Settings

if TYPE_CHECKING:
    from rl_repr.agents.base import Agent

Method = TypeVar("Method", bound=Callable[..., Any])

_MOST_SECONDS_TO_COMPILE = 1800


class LearnerConfig(Settings):
    """None of these changes the mathematics, though compiling rounds differently."""

    compile: bool = Field(False, description="compile each loss, and its gradient")
    cuda_graph: bool = Field(False, description="on a GPU, replay each update as a CUDA graph")
    overlap: bool = Field(False, description="on a GPU, copy through pinned memory while it works")


def compilable(method: Method) -> Method:
    """Mark a loss: one graph of static shapes, which draws from no generator of its own."""
    method.compilable = True  # type: ignore[attr-defined]
    return method


def recordable(method: Method) -> Method:
    """Mark a step that reads no value back, and whose branches follow from its arguments alone."""
    method.recordable = True  # type: ignore[attr-defined]
    return method


def accelerate(agent: "Agent", config: LearnerConfig) -> None:
    if config.compile:
        compile_losses(agent)
    if config.cuda_graph and agent.device.type == "cuda":
        record_steps(agent, CudaRecorder(agent.optimizers().values(), agent.generators().values()))


def compile_losses(agent: "Agent", backend: str | Callable[..., Any] = "inductor") -> None:
    """A graph break is an error. Random numbers are drawn as they are without compiling."""
    torch.compiler.reset()  # torch allows a function few variants, and earlier agents took some
    options: Any = {"fallback_random": True} if backend == "inductor" else None
    for owner, name in _marked(agent, "compilable"):
        loss = getattr(owner, name)
        loss = torch.compile(loss, fullgraph=True, dynamic=False, backend=backend, options=options)
        setattr(owner, name, loss)
    for owner, name in _marked(agent, "recordable"):
        setattr(owner, name, _alive_while_compiling(getattr(owner, name)))


def record_steps(agent: "Agent", recorder: Recorder) -> None:
    for owner, name in _marked(agent, "recordable"):
        setattr(owner, name, Replayed(getattr(owner, name), recorder))


def _marked(agent: "Agent", mark: str) -> list[tuple[object, str]]:
    return [
        (owner, name)
        for owner in (agent, *agent.children(), *vars(agent).values())
        for name, member in vars(type(owner)).items()
        if hasattr(member, mark)
    ]


def _alive_while_compiling(step: Callable[..., Any]) -> Callable[..., Any]:
    """The first step can take minutes, which the supervisor would take for a hang."""
    begun, over = threading.Event(), threading.Event()

    def keep_ticking() -> None:
        for _ in range(_MOST_SECONDS_TO_COMPILE):
            if over.wait(1):
                return
            tick()

    @wraps(step)
    def patient(*args: Any) -> Any:
        if begun.is_set():
            return step(*args)
        begun.set()
        threading.Thread(target=keep_ticking, daemon=True).start()
        try:
            return step(*args)
        finally:
            over.set()

    return patient
