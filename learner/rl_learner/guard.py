"""Checks a compiled or recorded step against the eager one, from the same state and batch."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import MappingKey, tree_flatten_with_path, tree_map_only

from rl_learner.snapshots import AgentSnapshot
from rl_repr.agents import Agent

Step = Callable[[Any], Any]  # It takes its arguments as one nested structure.
Outcome = dict[str, Tensor]

# Weights are perturbed by about this share, which is a few times the precision's rounding error.
_PERTURBATIONS = {"fp32": 2**-16, "tf32": 2**-10, "bf16": 2**-8}
_PERTURBED_PAIRS = 4
# A value may be off by a share of itself, plus a multiple of the most that a perturbation moved it.
# The weights are compared as one vector, since Adam's first step is noise for some of them.
_SHARE_OF_RESULT, _SHARE_OF_TENSOR, _SHARE_OF_WEIGHTS, _SPREAD_FACTOR = 0.01, 0.05, 0.25, 2
# Values near zero are noise, so a tensor counts as at least this share of the largest of its kind.
_LEAST_SHARE_OF_KIND, _LEAST_RESULT = 0.01, 1e-4
_RESULT, _WEIGHTS = "its ", "the weights' change"


class Disagreement(Exception):
    """A fast step's results or effects differ from the eager step's."""


class Guard:
    """Runs the eager step as a reference. After each of its methods, the agent is as it was before.

    The exception is an optimiser that has not stepped yet. It gets zeros as its moments, because a
    recording needs their addresses.

    Attributes:
        dummy_inputs: Other inputs of the same layout, to build the fast step with. A fast step that
            keeps using them then fails the check.
    """

    def __init__(self, agent: Agent, eager: Step, inputs: Any, precision: str) -> None:
        self._agent, self._eager, self._inputs = agent, eager, inputs
        self._perturbation = _PERTURBATIONS[precision]
        self.dummy_inputs = tree_map_only(Tensor, _first_row_repeated, inputs)
        start = AgentSnapshot(agent)
        self._expected = self._outcome(eager)
        states = [(one.state, dict(one.state)) for one in agent.optimizers().values()]
        start.restore()
        for state, stepped in states:
            for parameter, moments in stepped.items():
                if parameter not in state:
                    state[parameter] = tree_map_only(Tensor, torch.zeros_like, moments)
        self._start = AgentSnapshot(agent)

    def python_state(self) -> str | None:
        """Name an attribute that the step changes in Python, or `updates` if the step reads it."""
        self._agent.updates = _Unreadable()  # type: ignore[assignment]
        try:
            self._eager(self._inputs)
            return self._start.attributes.changed()
        except TypeError:
            return "updates"
        finally:
            self._start.restore()

    def check(self, fast: Step) -> None:
        """Raise `Disagreement` if `fast` is further from the eager step than rounding explains.

        Rounding can flip an argmax or a ReLU, and so change a gradient a lot. Its effect on this
        batch is therefore measured, by eager steps from slightly perturbed weights.
        """
        self._start.restore()
        errors = _distances(self._outcome(fast), self._expected)
        sizes, spreads = _sizes(self._expected), dict.fromkeys(errors, 0.0)
        perturbed = self._perturbed_outcomes()
        while wrong := [
            name
            for name, error in errors.items()
            if not error <= _share(name) * sizes[name] + _SPREAD_FACTOR * spreads[name]
        ]:
            if (outcome := next(perturbed, None)) is None:
                name = wrong[0]
                share = f" by {errors[name] / sizes[name]:.0%}" if sizes[name] else ""
                raise Disagreement(f"{name} differs from the eager step's{share}")
            for name, distance in _distances(outcome, self._expected).items():
                if self._expected[name].is_floating_point():
                    spreads[name] = max(spreads[name], distance)
        self._start.restore()

    def _perturbed_outcomes(self) -> Iterator[Outcome]:
        """Yield outcomes under opposite pairs of perturbations, so that one flips any near tie."""
        for seed in range(_PERTURBED_PAIRS):
            for scale in (self._perturbation, -self._perturbation):
                self._start.restore()
                generator = torch.Generator(self._agent.device).manual_seed(seed)
                for parameter in self._agent.parameters():
                    noise = torch.empty_like(parameter).normal_(generator=generator)
                    parameter.detach().mul_(1 + scale * noise)
                yield self._outcome(self._eager)

    def _outcome(self, step: Step) -> Outcome:
        """Run a step, and return its results and the change in each tensor, Adam's moments too.

        Of the logged scalars only losses and norms count, since an accuracy jumps at an exact tie.
        """
        before, outcome = AgentSnapshot(self._agent).values, {}
        for path, value in tree_flatten_with_path(step(self._inputs))[0]:
            name = str(path[-1]).strip(".[]'") if path else "value"
            logged = bool(path) and isinstance(path[-1], MappingKey)
            if isinstance(value, Tensor) and (not logged or "loss" in name or "norm" in name):
                outcome[_RESULT + name] = value.detach().float().clone()
        for name, after in AgentSnapshot(self._agent).values.items():
            if after.is_floating_point():
                old = before.get(name, 0)
                after = torch.where(after == old, 0, after - old)  # a mask may hold infinities
            outcome[name] = after
        trained = (name for name, one in self._agent.named_parameters() if one.requires_grad)
        outcome[_WEIGHTS] = torch.cat([outcome.pop(name).flatten() for name in trained])
        return outcome


class _Unreadable:
    """Any arithmetic on it, or comparison with it, is a TypeError."""

    __bool__ = __eq__ = __hash__ = None  # type: ignore[assignment]


def _first_row_repeated(tensor: Tensor) -> Tensor:
    """Fill a tensor with its first row. The strides stay, or a loss would be compiled again."""
    row = tensor[:1] if tensor.ndim else tensor
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(row)


def _exact(tensor: Tensor) -> Tensor:
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def _distances(found: Outcome, expected: Outcome) -> dict[str, float]:
    return {
        name: (_exact(found[name]) - _exact(value)).norm().item()
        for name, value in expected.items()
    }


def _sizes(outcome: Outcome) -> dict[str, float]:
    """Return the size that each error is relative to. Integers get 0, so they must be exact."""
    floats = (name for name, value in outcome.items() if value.is_floating_point())
    norms = {name: _exact(outcome[name]).norm().item() for name in floats}
    largest: dict[str, float] = defaultdict(float)
    for name, norm in norms.items():
        largest[_kind(name)] = max(largest[_kind(name)], norm)
    sizes = dict.fromkeys(outcome, 0.0)
    for name, norm in norms.items():
        least = _LEAST_SHARE_OF_KIND * largest[_kind(name)]
        sizes[name] = max(norm, _LEAST_RESULT if name.startswith(_RESULT) else least)
    return sizes


def _share(name: str) -> float:
    if name == _WEIGHTS:
        return _SHARE_OF_WEIGHTS
    return _SHARE_OF_RESULT if name.startswith(_RESULT) else _SHARE_OF_TENSOR


def _kind(name: str) -> str:
    """Return the last part of a tensor's name, such as weight, bias or exp_avg."""
    return name.rpartition(".")[2]
