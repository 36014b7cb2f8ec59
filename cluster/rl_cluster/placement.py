"""Where a run's roles execute. None of it changes the result, except the learner's hardware."""

import math
from dataclasses import dataclass
from itertools import pairwise

from pydantic import Field, ValidationError

from rl_cluster.watch import PATIENCE
from rl_repr.config import Config
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError
from rl_repr.hardware import Device, default_threads, memory_limit, pick_device, wants_bf16
from rl_repr.settings import Settings

# A step's action, reward, flags, version and priority, rounded up.
_BYTES_BESIDE_FRAME = 32


class Placement(Settings):
    """The placement flags of `train`."""

    collectors: int | None = Field(None, ge=1)
    shards: int = Field(1, ge=1)
    inline: bool = False
    address: str | None = Field(None, min_length=1)
    device: Device = "auto"
    threads: int | None = Field(None, ge=1, le=1024)
    patience: float = Field(PATIENCE, ge=1)

    @classmethod
    def from_flags(cls, **flags: object) -> "Placement":
        try:
            return cls.model_validate(flags)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ConfigError(
                f"--{fault['loc'][0]} cannot be {fault['input']!r}: {fault['msg']}."
            ) from None


@dataclass(frozen=True)
class Plan:
    """A placement that suits a configuration.

    Attributes:
        collector_groups: Each collector's group ids.
        shard_envs: Each shard's environment ids.
        replay_bytes: What replay takes when it is full.
        replay_settings: The settings that decide that.
    """

    placement: Placement
    collector_groups: list[range]
    shard_envs: list[range]
    replay_bytes: int
    replay_settings: str

    def check_memory(self, limit: float, owner: str) -> None:
        if self.replay_bytes > limit:
            raise ConfigError(
                f"A full replay takes {self.replay_bytes / 1e9:,.1f} GB, but {owner} has "
                f"{limit / 1e9:,.1f} GB of memory. Lower {self.replay_settings}."
            )


def make_plan(config: Config, spec: EnvSpec, placement: Placement) -> Plan:
    """Share out the work, and refuse what cannot run before any worker starts."""
    if placement.inline and placement.address is not None:
        raise ConfigError("--inline runs without Ray, so it cannot take --address. Keep one.")
    collectors = placement.collectors or min(config.groups, default_threads())
    if collectors > config.groups:
        raise ConfigError(
            f"--collectors {collectors} exceeds the {config.groups} group(s) of environments. "
            f"Lower it, or raise --envs to {collectors * config.envs_per_group}"
            + (", or lower envs_per_group." if config.envs_per_group > 1 else ".")
        )
    step_bytes = math.prod(spec.frame_shape) * spec.frame_dtype.itemsize + _BYTES_BESIDE_FRAME
    step_bytes += 4 * spec.actions * spec.continuous
    plan = Plan(
        placement,
        collector_groups=_split(config.groups, collectors),
        shard_envs=_split(config.envs, min(placement.shards, config.envs)),
        replay_bytes=config.envs * config.ring_per_env * step_bytes,
        replay_settings=_replay_settings(config),
    )
    if placement.address is None:
        plan.check_memory(memory_limit(), "this machine")
        wants_bf16(config.precision, pick_device(placement.device))
    return plan


def _replay_settings(config: Config) -> str:
    if config.agent.kind != "ppo":
        return "replay.capacity"
    return "steps_per_round" + (", tempal.rollouts or tempal.random_steps" * bool(config.history))


def _split(count: int, parts: int) -> list[range]:
    """Runs of ids, so that a shard hears from few collectors."""
    return [range(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]
