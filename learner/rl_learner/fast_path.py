"""Compiled losses and recorded steps, used only once they have agreed with the eager ones."""

import re
from collections.abc import Callable, Hashable
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from rl_learner.guard import Disagreement, Guard, Step
from rl_learner.snapshots import AgentSnapshot, AttributeSnapshot
from rl_repr.agents import Agent
from rl_repr.compute.acceleration import marked
from rl_repr.compute.cuda_graphs import CudaRecorder, Recorder, Recording
from rl_repr.compute.progress import reporting_progress
from rl_repr.config import RunConfig

Method = Callable[..., Any]
Compiler = Callable[[Method], Method]

_MOST_SECONDS_FOR_A_CHECK = 1800
_MOST_VARIANTS = 16
# An absolute path: in quotes, where it may hold spaces, or else bare or after a flag such as -I.
_ROOT = r"(?:~?/|[A-Za-z]:[\\/]|\\\\)"
_PATH = re.compile(rf"""(?<=['"]){_ROOT}[^'"]+|(?:(?<![\w./])|(?<=-[IL])){_ROOT}[^\s'",;)]+""")


def compiled(loss: Method, backend: str | Method = "inductor") -> Method:
    """Compile a loss as one graph, which draws the same random numbers as the eager loss."""
    # The compiler's own switch is per thread, and a GPU's gradients are compiled in another.
    repeatable = {"deterministic": True} if torch.are_deterministic_algorithms_enabled() else {}
    options: Any = {"fallback_random": True} | repeatable if backend == "inductor" else None
    return torch.compile(loss, fullgraph=True, dynamic=False, backend=backend, options=options)


def accelerate(
    agent: Agent, config: RunConfig, precision: str, *, alone: bool = True
) -> "FastPath":
    """Set up the fast path that the settings ask for on the agent's device."""
    wanted, recorder = config.learner.records_on(agent.device), None
    if not alone:  # each learner's guard would decide for itself, and the others would hang
        path = FastPath(agent)
        if wanted or config.learner.compiles_on(agent.device):
            path.notify("Several learners make their updates eagerly, without compiling or graphs.")
        return path
    if wanted and not config.users_classes:
        recorder = CudaRecorder(agent.optimizers().values(), agent.generators().values())
    compiler = compiled if config.learner.compiles_on(agent.device) else None
    path = FastPath(agent, compiler=compiler, recorder=recorder, precision=precision)
    if wanted and config.users_classes:
        path.notify(_no_graphs(f"a counter or schedule in {config.users_classes[0]}"))
    return path


class FastPath:
    """Wraps an agent's `@compilable` losses and `@recordable` steps.

    A *variant* is a step with one set of tensor layouts and other arguments. A `Guard` checks each
    on its first batch. If a check fails, every later step is eager. The check's own steps are all
    undone, so that a resumed run rounds exactly as an uninterrupted one does.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        compiler: Compiler | None = None,
        recorder: Recorder | None = None,
        precision: str = "fp32",
    ) -> None:
        self._agent, self._precision = agent, precision
        self._compiler, self._recorder = compiler and cache(compiler), recorder
        self._variants: dict[Hashable, Step] = {}
        self._recorded: AttributeSnapshot | None = None  # The recordings assume that these stay.
        self._notices: dict[str, bool] = {}  # True once a notice has been returned.
        self._in_a_step = self._in_a_fast_step = self._checking = False
        if not (compiler or recorder):
            return
        agent.static_shapes = True
        agent.updates = agent.updates  # Set it now, so that counting adds no attribute later.
        if compiler:
            torch.compiler.reset()  # torch limits recompiles, and earlier agents count too.
            for owner, name in marked(agent, "compilable"):
                setattr(owner, name, self._loss(getattr(owner, name), _title(owner, name)))
        for owner, name in (steps := marked(agent, "recordable")):
            setattr(owner, name, self._step(getattr(owner, name), _title(owner, name)))
        if not steps:
            self._fall_back(f"{type(agent).__name__} marks no step as @recordable")

    def __str__(self) -> str:
        parts = {"compiled": self._compiler, "CUDA graphs": self._recorder}
        return " with ".join(name for name, used in parts.items() if used) or "eager"

    def notify(self, notice: str) -> None:
        self._notices.setdefault(notice, False)

    def take_notices(self) -> tuple[str, ...]:
        """Return the notices that have not been returned before."""
        new = tuple(notice for notice, taken in self._notices.items() if not taken)
        self._notices |= dict.fromkeys(new, True)
        return new

    def _loss(self, plain: Method, title: str) -> Method:
        @wraps(plain)
        def loss(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():  # as a part of another loss
                return plain(*args, **kwargs)
            if self._compiler and self._in_a_fast_step:
                try:
                    return self._compiler(plain)(*args, **kwargs)
                except Exception as error:
                    if self._checking:
                        raise
                    self._fall_back(f"{title} {_failure(error)}")
            elif self._compiler and not self._in_a_step:
                self.notify(f"{title} is not compiled when called outside a @recordable step.")
            return plain(*args, **kwargs)

        return loss

    def _step(self, plain: Method, title: str) -> Method:
        def call(inputs: Any, *, fast: bool = False) -> Any:
            self._in_a_step, self._in_a_fast_step = True, fast
            try:
                return plain(*inputs[0], **inputs[1])
            finally:
                self._in_a_step = self._in_a_fast_step = False

        def unrecorded(inputs: Any) -> Any:
            if self._checking or not self._compiler:
                return call(inputs, fast=True)
            # Code compiled now would be unchecked, so this raises before the loss starts.
            with torch.compiler.set_stance("fail_on_recompile"):
                return call(inputs, fast=True)

        @wraps(plain)
        def step(*args: Any, **kwargs: Any) -> Any:
            if self._recorded and not self._in_a_step and (changed := self._recorded.changed()):
                self._stop_recording(changed)
            if self._in_a_step or not (self._compiler or self._recorder):
                return plain(*args, **kwargs)
            inputs = args, kwargs
            if (key := (title, id(plain), _layout(inputs))) not in self._variants:
                self._add_variant(key, title, call, unrecorded, inputs)
            fast = self._variants.get(key, call)
            return fast(inputs)

        return step

    def _add_variant(self, key: Hashable, title: str, eager: Step, fast: Step, inputs: Any) -> None:
        """Add a variant or give up. Either way the agent is left as it was."""
        if len(self._variants) == _MOST_VARIANTS:
            return self._fall_back(
                f"{title} keeps getting new shapes or Python values as arguments"
            )
        start, self._checking = AgentSnapshot(self._agent), True
        try:
            # Compiling can take minutes, and would look like a hang.
            with reporting_progress(_MOST_SECONDS_FOR_A_CHECK):
                guard = Guard(self._agent, eager, inputs, self._precision)
                if self._recorder and (changed := guard.python_state()):
                    self._stop_recording(changed)
                if self._recorder:
                    fast = Recording(fast, guard.dummy_inputs, self._recorder)
                else:
                    fast(guard.dummy_inputs)
                guard.check(fast)
        except Exception as error:  # If the step itself is wrong, the eager call raises again.
            self._fall_back(f"{title} {_failure(error)}")
            start.restore()
        else:
            self._variants[key] = fast
            self._recorded = AttributeSnapshot(self._agent) if self._recorder else None
        finally:
            self._checking = False

    def _stop_recording(self, changing: str) -> None:
        self.notify(_no_graphs(f"{type(self._agent).__name__}'s {changing}, which changes,"))
        self._recorder = self._recorded = None
        self._variants.clear()

    def _fall_back(self, cause: str) -> None:
        self.notify(f"The learner goes on eagerly, which is slower, because {cause}.")
        self._compiler = self._recorder = self._recorded = None
        self._variants.clear()


def _no_graphs(frozen: str) -> str:
    return f"The learner uses no CUDA graphs: a replay skips Python, so {frozen} would stand still."


def _title(owner: object, name: str) -> str:
    return f"{type(owner).__name__}.{name}"


def _failure(error: Exception) -> str:
    if isinstance(error, Disagreement):
        return f"disagreed on the fast path: {error}"
    if "fail_on_recompile" in str(error):
        return "would have to be compiled again, as a Python value that it reads has changed"
    line = str(error).replace(":\n", ": ").strip().partition("\n")[0]
    # Notices go into the run's summary, which people share, so they must not name local paths.
    text = _PATH.sub("<path>", line)[:300].rstrip(".")
    return f"failed on the fast path: {type(error).__name__}: {text}"


def _layout(inputs: Any) -> Hashable:
    """Return the key that tells variants apart. An unknown object gives a new key every time."""

    def of(leaf: Any) -> Hashable:
        if isinstance(leaf, Tensor):
            return leaf.shape, leaf.stride(), leaf.dtype
        return leaf if isinstance(leaf, int | float | str | None) else object()

    leaves, tree = tree_flatten(inputs)
    return tree, *map(of, leaves)
