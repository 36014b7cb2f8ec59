"""Sharing out a run's environments among its collectors and replay shards."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch

from rl_cluster.placement.flags import Placement
from rl_repr.compute.devices import choose_device, gpu_count
from rl_repr.compute.hardware import default_threads, wants_bf16
from rl_repr.compute.machine import memory_limit, usable_cores
from rl_repr.config import RunConfig
from rl_repr.envs import EnvConfig, EnvSpec
from rl_repr.envs.functions import check_can_travel
from rl_repr.errors import ConfigError

# A step's action, reward, flags, version and priority, rounded up.
_BYTES_BESIDE_FRAME = 32

# The CPUs asked of Ray. Shards and crews mostly wait, and the evaluator seldom works.
LEARNER_CPUS, COLLECTOR_CPUS = 1, 0.5


@dataclass(frozen=True)
class Plan:
    """A placement that has been checked against a run's settings.

    Attributes:
        placement: The flags. The device is decided, unless a cluster's reservation will decide it.
        collector_groups: Each collector's group ids.
        shard_envs: Each shard's environment ids.
        replay_bytes: The most memory that replay takes within the run's budget.
        replay_settings: The names of the settings that decide `replay_bytes`.
        takes_turns: Whether one collector alternates with the learner, and so shares its process.
        user_modules: The user's own modules that the settings name.
        device_warning: Why `auto` has passed over this machine's GPU.
    """

    placement: Placement
    collector_groups: list[range]
    shard_envs: list[range]
    replay_bytes: int
    replay_settings: str
    takes_turns: bool
    user_modules: list[str]
    device_warning: str | None

    @property
    def learners(self) -> int:
        return self.placement.learners or 1

    @property
    def cpus(self) -> float:
        return LEARNER_CPUS * self.learners + COLLECTOR_CPUS * len(self.collector_groups)

    @property
    def shard_bytes(self) -> list[int]:
        return [self.replay_bytes // self.shard_envs[-1].stop * len(ids) for ids in self.shard_envs]

    def check_memory(self, limit: float, owner: str) -> None:
        if self.replay_bytes > limit:
            raise ConfigError(
                f"Within its budget replay grows to {self.replay_bytes / 1e9:,.1f} GB, but {owner} "
                f"has {limit / 1e9:,.1f} GB of memory. Lower {self.replay_settings}."
            )


def make_plan(config: RunConfig, spec: EnvSpec, placement: Placement) -> Plan:
    """Share out the work, and refuse what cannot run before any worker starts."""
    if config.data and max(placement.collectors or 1, placement.shards) > 1:
        raise ConfigError("Pretraining has no collectors and no shards. Leave their flags out.")
    collectors = placement.collectors or min(config.groups, usable_cores())
    if collectors > config.groups:
        raise ConfigError(
            f"--collectors {collectors} exceeds the {config.groups} group(s) of environments. "
            f"Lower it, or raise --envs to {collectors * config.envs_per_group}"
            + (", or lower envs_per_group." if config.envs_per_group > 1 else ".")
        )
    step_bytes = spec.frame_bytes + config.agent.extra_bytes() + _BYTES_BESIDE_FRAME
    step_bytes += spec.actions * (4 if spec.continuous else 2 * config.env.obeys_masks)
    step_bytes += 8 * len(spec.choices)
    if config.env.function is not None and not placement.inline:
        check_can_travel(config.env)
    warning = None
    if not placement.joins_a_cluster:
        device, warning = choose_device(placement.device)
        wants_bf16(config.precision, torch.device(device))
        placement = placement.model_copy(update={"device": device})
    if (placement.learners or 1) > 1:
        placement = _for_several_learners(config, placement)
    plan = Plan(
        placement,
        collector_groups=_split(config.groups, collectors),
        shard_envs=_split(config.envs, min(placement.shards, config.envs)),
        replay_bytes=config.envs * config.ring_per_env * step_bytes,
        replay_settings=config.agent.capacity_settings(config),
        takes_turns=collectors == 1 and config.lag == 0,
        user_modules=_user_modules(config),
        device_warning=warning,
    )
    if config.data:
        plan = replace(
            plan,
            collector_groups=[],
            shard_envs=[],
            replay_bytes=config.data.buffer_steps * step_bytes,
            replay_settings="data.buffer_steps",
            takes_turns=True,
        )
    if not placement.joins_a_cluster:
        plan.check_memory(memory_limit(), "this machine")
    return plan


def plan_collection(env: EnvConfig, envs: int, placement: Placement) -> Plan:
    """The plan of `collect`. The driver, which writes the files, takes the learner's CPU."""
    collectors = placement.collectors or (1 if placement.inline else min(envs, usable_cores()))
    if collectors > envs:
        raise ConfigError(
            f"--collectors {collectors} exceeds the {envs} environments. Lower it, or raise --envs."
        )
    if env.function is not None and not placement.inline:
        check_can_travel(env)
    return Plan(placement, _split(envs, collectors), [], 0, "", False, env.modules, None)


def _for_several_learners(config: RunConfig, placement: Placement) -> Placement:
    """Refuse what they cannot share, and divide one machine's cores among them."""
    count, agent, device = placement.learners or 1, config.agent, placement.device
    if agent.batch_size % count:
        raise ConfigError(
            f"--learners {count} cannot take equal shares of agent.batch_size "
            f"({agent.batch_size}). Make that a multiple of it."
        )
    if agent.type and not agent.splits_batches:
        raise ConfigError(
            f"{agent.type} does not say that several learners can share its batches. Check it "
            "against the guide to adding an agent, and set `splits_batches = True` in its settings."
        )
    if (placement.runs_per_gpu or 1) > 1 or device == "mps":
        raise ConfigError("Each of --learners needs a CUDA GPU to itself, or else --device cpu.")
    if placement.joins_a_cluster:
        return placement
    if device == "cuda" and gpu_count(device) < count:
        raise ConfigError(
            f"--learners {count} needs as many GPUs, but this machine has {gpu_count(device)}. "
            "Lower it, or use --device cpu."
        )
    threads = placement.threads or max(min(default_threads(), usable_cores() // count), 1)
    return placement.model_copy(update={"threads": threads})


def _user_modules(config: RunConfig) -> list[str]:
    modules = [name.partition(":")[0] for name in config.users_classes]
    return [*config.env.modules, *modules]


def _split(count: int, parts: int) -> list[range]:
    """Split ids into consecutive ranges, so that each shard hears from few collectors."""
    return [range(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]
