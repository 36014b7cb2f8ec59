"""Which role holds a run back, and the setting that would help."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes.base import Worker
from rl_cluster.runtimes.stopwatch import Stopwatch, Usage
from rl_repr.config import RunConfig

_UNUSED = Usage(0, 0, 0)
_CHANGES = "which changes the experiment"


class Meter:
    """Measures the share of the time that each role works, from now on.

    A role with several workers gets the share of its busiest one. Inline, workers take turns, so
    their shares are added.
    """

    def __init__(self, workers: Iterable[Worker], driver: Stopwatch, *, inline: bool) -> None:
        self._workers, self._driver, self._combine = workers, driver, sum if inline else max
        self._before = {read: read() or _UNUSED for _, read in self._readers()}

    def shares(self) -> dict[str, float]:
        """The shares sum to more than 1 if roles overlap, and to less if messages take time."""
        shares: dict[str, list[float]] = defaultdict(list)
        for role, read in self._readers():
            before = self._before.get(read, _UNUSED)  # a replacement has no earlier reading
            now = read() or before
            worked, waited = now.worked - before.worked, now.waited - before.waited
            shares[role].append(worked and worked / (worked + waited))
        return {role: self._combine(each) for role, each in shares.items()}

    def _readers(self) -> list[tuple[str, Callable[[], Usage | None]]]:
        workers = [(one.name.partition(" ")[0], one.usage) for one in self._workers]
        return [*workers, ("driver", self._driver.usage)]


def bottleneck(
    shares: dict[str, float], config: RunConfig, plan: Plan, device: str
) -> dict[str, Any]:
    """The busiest role, or `messages` if the time in which no role worked is longer still."""
    shares = shares | {"messages": max(1 - sum(shares.values()), 0)}
    role = max(shares, key=shares.__getitem__)
    return {"role": role, "advice": _advice(role, config, plan, device), "shares": shares}


def describe(found: dict[str, Any]) -> str:
    role = found["role"]
    name = "messages between actors" if role == "messages" else f"the {role}"
    return f"Bottleneck: {name}, for {found['shares'][role]:.0%} of the time. {found['advice']}"


def _advice(role: str, config: RunConfig, plan: Plan, device: str) -> str:
    match role:
        case "learner":
            return _for_learner(config, device)
        case "collector":
            return _for_collectors(config, plan)
        case "evaluator":
            rarer = ", or a larger --eval-every" if config.eval.every else ""
            return f"Try fewer --eval-episodes{rarer}."
        case "shard" if plan.placement.address and len(plan.shard_envs) < config.envs:
            return f"Try more --shards than {len(plan.shard_envs)}."
        case "driver" if config.checkpoint.every:
            return "Try a larger --checkpoint-every, or a larger log_every."
    return f"Try a larger steps_per_round than {config.steps_per_round}, {_CHANGES}."


def _for_learner(config: RunConfig, device: str) -> str:
    if device.startswith("mps"):
        return "Try an NVIDIA GPU, or compare with --device cpu."
    if not device.startswith("cuda"):
        return "Try a GPU (--device cuda), or more cores (--threads)."
    useless = ("deterministic", "cuda_graph" if config.users_classes else None)
    if off := [name for name, on in config.learner if not on and name not in useless]:
        return f"Try {' '.join(f'learner.{name}=true' for name in off)}."
    if config.precision != "bf16":
        return "Try precision=bf16, which takes an Ampere GPU or a newer one."
    return f"Try a smaller agent.batch_size than {config.agent.batch_size}, {_CHANGES}."


def _for_collectors(config: RunConfig, plan: Plan) -> str:
    if config.groups > 1 and plan.placement.inline:
        return "Leave out --inline, so that collectors play side by side."
    if len(plan.collector_groups) < config.groups:
        return f"Try more --collectors, up to {config.groups}, with a core for each."
    if config.envs_per_group > 1 and config.envs > 1:
        return f"Try a smaller envs_per_group and more --collectors, {_CHANGES}."
    return f"Try more --envs and --collectors, as in --preset scale, {_CHANGES}."
