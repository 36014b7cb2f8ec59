"""Snapshots of an agent, restored in place because a CUDA graph knows tensors by their address."""

import copy
from collections import deque
from itertools import chain, compress
from operator import is_not
from typing import Any

import torch
from torch import Tensor

from rl_learner.agent_state import generators
from rl_repr.agents import Agent


class AttributeSnapshot:
    """Remembers which Python object each of an agent's attributes holds, at any depth.

    It looks inside containers, and inside objects from the packages that define the agent's
    modules. Any other object, such as a logger, is left alone.

    Attributes:
        tensors, generators: Those that it found, by their path.
    """

    def __init__(self, agent: Agent) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.generators = generators(agent)
        self._packages = {_package(cls) for one in agent.modules() for cls in type(one).__mro__}
        self._packages -= {"builtins", "abc"}
        self._names = {id(tensor): name for name, tensor in agent.named_parameters()}
        self._met: set[int] = set()
        self._containers: list[tuple[str, Any, Any]] = []  # a path, the original and a copy
        self._views: list[Any] = []
        self._paths: list[str] = []
        self._visit("", agent)
        self._values = list(chain.from_iterable(self._views))

    def changed(self) -> str | None:
        """Return the path of an attribute that has changed since, other than `updates`, or None."""
        now = list(chain.from_iterable(self._views))
        if len(now) != len(self._values):
            resized = (path for path, one, old in self._containers if len(one) != len(old))
            return next(resized) or "attributes"
        for place in compress(range(len(now)), map(is_not, now, self._values)):
            new, old = now[place], self._values[place]
            equal = isinstance(new, int | float | str) and type(new) is type(old) and new == old
            if not equal and self._paths[place] != "updates":
                return self._paths[place]
        return None

    def restore(self) -> None:
        for _, container, old in self._containers:
            # Most are untouched, and other threads may be reading the settings among them.
            if len(container) != len(old) or any(map(is_not, _values(container), _values(old))):
                container.clear()
                (container.update if isinstance(old, dict | set) else container.extend)(old)

    def _visit(self, path: str, thing: Any) -> None:
        if id(thing) in self._met:
            return
        self._met.add(id(thing))
        if isinstance(thing, Tensor):
            self.tensors[self._names.get(id(thing), path)] = thing
        elif isinstance(thing, torch.Generator):
            self.generators[path] = thing
        elif isinstance(thing, dict | list | set | deque | tuple):
            items = thing.items() if isinstance(thing, dict) else enumerate(thing)
            inside = [(self._join(path, key), value) for key, value in items]
            if not isinstance(thing, tuple):
                self._containers.append((path, thing, copy.copy(thing)))
                self._views.append(_values(thing))
                self._paths += [where for where, _ in inside]
            for where, value in inside:
                self._visit(where, value)
        elif _package(type(thing)) in self._packages and hasattr(thing, "__dict__"):
            self._visit(path, vars(thing))

    def _join(self, path: str, key: Any) -> str:
        if isinstance(key, str) and key in ("_modules", "_parameters", "_buffers"):
            return path
        return f"{path}.{self._names.get(id(key)) or key}".removeprefix(".")


class AgentSnapshot:
    """An `AttributeSnapshot`, plus the contents of every tensor, gradient and generator.

    Attributes:
        values: Copies of the tensors, and the generators' states, by their path.
    """

    def __init__(self, agent: Agent) -> None:
        self.attributes = found = AttributeSnapshot(agent)
        self.values = {path: tensor.detach().clone() for path, tensor in found.tensors.items()}
        self.values |= {path: one.get_state() for path, one in found.generators.items()}
        self._gradients = [(one, _cloned(one.grad)) for one in agent.parameters()]

    @torch.no_grad()
    def restore(self) -> None:
        self.attributes.restore()
        for path, tensor in self.attributes.tensors.items():
            if not tensor.equal(self.values[path]):  # an expanded constant cannot be written to
                tensor.copy_(self.values[path])
        for path, generator in self.attributes.generators.items():
            generator.set_state(self.values[path])
        for parameter, gradient in self._gradients:
            parameter.grad = _cloned(gradient)


def _values(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _cloned(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clone()
