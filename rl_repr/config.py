"""Every setting of an experiment. Where it runs is not among them."""

from typing import Any, Self

import numpy as np
from pydantic import (
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from rl_repr.acceleration import LearnerConfig
from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.agents.rainbow.config import RainbowConfig
from rl_repr.agents.sac.config import SACConfig
from rl_repr.envs import EnvConfig, EnvSpec
from rl_repr.experience import ClipSpec
from rl_repr.hardware import Precision
from rl_repr.networks.augment import AugmentationConfig
from rl_repr.networks.encoders import CONVOLUTIONS, Encoder, EncoderConfig, encoder_settings
from rl_repr.networks.layers import Layers, convolved_shape
from rl_repr.objectives import ObjectiveConfig
from rl_repr.objectives.registry import objective_class
from rl_repr.objectives.tempal import Embedder, TempAlConfig
from rl_repr.plugins import load_class
from rl_repr.settings import Probability, Settings

AGENTS: dict[str, type[Settings]] = {"rainbow": RainbowConfig, "sac": SACConfig, "ppo": PPOConfig}


class ReplayConfig(Settings):
    """What replay holds, and how it is sampled."""

    capacity: int = Field(100_000, ge=1, description="steps, shared evenly by the environments")
    warmup_steps: int = Field(1600, ge=1, description="steps before the first update")
    priority_exponent: Probability = Field(0.5, description="0 samples uniformly")
    beta_start: Probability = Field(0.4, description="importance exponent after the warm-up")
    beta_end: Probability = Field(1, description="importance exponent at the last step")
    beta_steps: int | None = Field(None, ge=1, description="when β ends; null is the budget")
    saved: bool = Field(True, description="in checkpoints; if not, a resumed run warms up again")
    prefetch: int = Field(
        0, ge=0, le=64, description="batches fetched together, ahead of their updates"
    )

    def unused(self) -> dict[str, str]:
        reason = "sampling is uniform (replay.priority_exponent is 0)"
        of_priorities = ("beta_start", "beta_end", "beta_steps")
        return {} if self.priority_exponent else dict.fromkeys(of_priorities, reason)


class EvalConfig(Settings):
    """Evaluation. None of it affects training."""

    episodes: int = Field(100, ge=1, description="whole games per evaluation")
    every: int = Field(0, ge=0, description="steps between evaluations; 0 for the last one only")
    envs: int = Field(8, ge=1, le=256, description="games played side by side")


class CheckpointConfig(Settings):
    """Saving. None of it affects training."""

    every: int = Field(0, ge=0, description="steps between checkpoints; 0 goes by their cost")
    keep: int = Field(3, ge=2, description="how many of the newest stay")


class Config(Settings):
    """A resolved recipe."""

    recipe: str = Field(description="the one that a file builds on")
    preset: str = Field(description="laid over the recipe")
    seed: int = Field(0, ge=0, description="of every random stream")
    steps: int = Field(100_000, ge=1, description="decisions, over all environments")
    envs: int = Field(1, ge=1, le=4096, description="training environments")
    envs_per_group: int = Field(1, ge=1, description="environments that share one inference batch")
    steps_per_round: int = Field(1, ge=1, description="steps of each environment in one round")
    lag: int = Field(0, ge=0, le=16, description="rounds that collection runs ahead of learning")
    precision: Precision = Field("auto", description="of the learner's wide layers")
    log_every: int = Field(500, ge=1, description="steps between lines of metrics")

    augmentation: AugmentationConfig = AugmentationConfig()
    env: EnvConfig
    encoder: SerializeAsAny[EncoderConfig] = EncoderConfig()
    agent: RainbowConfig | SACConfig | PPOConfig = RainbowConfig()
    objectives: dict[str, SerializeAsAny[ObjectiveConfig] | None] = Field(default_factory=dict)
    tempal: TempAlConfig | None = None
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()

    def __reduce__(self) -> tuple[Any, ...]:
        return _after_loading, (self.users_classes,), self.__getstate__()

    @property
    def off_policy(self) -> bool:
        return not isinstance(self.agent, PPOConfig)

    @property
    def users_classes(self) -> list[str]:
        """The `module:Class` of each encoder or objective that is not ours."""
        parts = [self.encoder.type, *(one.type for one in self.enabled_objectives.values())]
        return list(filter(None, parts))

    @property
    def enabled_objectives(self) -> dict[str, ObjectiveConfig]:
        """The objectives to build, by name."""
        return {name: one for name, one in self.objectives.items() if one and one.enabled}

    def build_encoder(self, spec: EnvSpec) -> Encoder:
        seen = self.augmentation.seen_shape(spec.frame_shape)
        return self.encoder.build((self.env.frame_stack, *seen))

    @property
    def groups(self) -> int:
        return -(-self.envs // self.envs_per_group)

    def envs_of(self, groups: range) -> range:
        """The environments of some groups. The last group may be a smaller one."""
        return range(self.envs)[
            groups.start * self.envs_per_group : groups.stop * self.envs_per_group
        ]

    @property
    def round_size(self) -> int:
        return self.envs * self.steps_per_round

    @property
    def history(self) -> TempAlConfig | None:
        """TempAl's settings, if the policy has a history branch."""
        return self.tempal if self.tempal is not None and self.tempal.enabled else None

    @property
    def frames_seen(self) -> int:
        """The frames that one decision depends on."""
        return max(self.env.frame_stack, self.history.history_length if self.history else 0)

    @property
    def warmup_steps(self) -> int:
        """Steps before the agent learns: replay's warm-up, or TempAl's random rollouts."""
        if self.off_policy:
            return self.replay.warmup_steps
        if self.history is None or self.history.encoder_from is not None:
            return 0
        return -(-self.history.random_steps // self.round_size) * self.round_size

    @property
    def capacity_per_env(self) -> int:
        """The newest steps of each environment that the learner may ask for, within the budget."""
        if self.off_policy:
            return -(-min(self.replay.capacity, max(self.steps, self.warmup_steps)) // self.envs)
        rollouts = self.history.rollouts if self.history else 1
        random_steps = -(-min(self.warmup_steps, self.steps) // self.envs)
        return max(rollouts * self.steps_per_round, random_steps)

    @property
    def ring_per_env(self) -> int:
        """Steps that a shard keeps: also the oldest one's stack, and rounds inserted early."""
        return self.capacity_per_env + self.frames_seen + (self.lag + 1) * self.steps_per_round

    @property
    def clip_spec(self) -> ClipSpec:
        future = max((one.future_frames for one in self.enabled_objectives.values()), default=0)
        horizon = self.agent.n_step if isinstance(self.agent, RainbowConfig) else 1
        if isinstance(self.agent, SACConfig):  # it bootstraps from the very next stack
            future, horizon = max(future, 1), 0
        return ClipSpec(self.frames_seen, future, horizon, self.env.padding == "repeat")

    def stream_lengths(self, steps: int) -> np.ndarray:
        """[envs] each environment's share of `steps`; the lowest ids take the remainder."""
        return (steps + self.envs - 1 - np.arange(self.envs)) // self.envs

    def beta(self, steps: int) -> float:
        """The importance exponent, which anneals from the warm-up's end to the run's."""
        replay = self.replay
        span = max((replay.beta_steps or self.steps) - replay.warmup_steps, 1)
        progress = min((steps - replay.warmup_steps) / span, 1)
        return replay.beta_start + progress * (replay.beta_end - replay.beta_start)

    def with_schedules_of(self, earlier: "Config") -> "Config":
        """The same run under another budget, where β goes on as it began."""
        if self.steps == earlier.steps or earlier.steps <= self.replay.warmup_steps:
            return self
        pinned = {"beta_steps": earlier.replay.beta_steps or earlier.steps}
        return self.model_copy(update={"replay": self.replay.model_copy(update=pinned)})

    def unused(self) -> dict[str, str]:
        if self.off_policy:
            of_pixels = ["encoder", "augmentation", "agent.views", "agent.encoder_target_rate"]
            of_pixels += ["agent.feature_size", "agent.feature_tanh", "agent.centre_taps"]
            state = self.env.observation == "state"
            idle = dict.fromkeys(of_pixels if state else [], "env.observation is state")
            if self.encoder.type or self.encoder.convolutions != "control":
                # Through several strides, middle taps alone would see about one pixel in a hundred.
                idle.setdefault("agent.centre_taps", "it suits only encoder.convolutions=control")
            return idle | {"tempal": "TempAl needs PPO"}
        idle = {"replay": "PPO learns from its latest rollout"}
        if self.history is not None and self.history.branches == "history":
            instant = ("encoder", "augmentation", "env.frame_stack", "agent.hidden_size")
            idle |= dict.fromkeys(instant, "tempal.branches is history")
        if "augmentation" in idle or not self.augmentation.enabled:
            idle["agent.consistency_weight"] = "nothing is augmented"
        return idle

    @field_validator("agent", mode="before")
    @classmethod
    def _agent_of_its_kind(cls, value: Any) -> Any:
        """A plain union would report a fault against every agent."""
        if not isinstance(value, dict):
            return value
        if (kind := str(value.get("kind"))) not in AGENTS:
            raise ValueError(f"agent.kind cannot be {kind}: it should be {' or '.join(AGENTS)}.")
        return AGENTS[kind].model_validate(value)

    @field_validator("encoder", mode="before")
    @classmethod
    def _encoder_of_its_type(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return encoder_settings(value.get("type")).model_validate(value)
        return value

    @field_validator("objectives", mode="before")
    @classmethod
    def _objectives_of_their_types(cls, values: dict[str, Any]) -> Any:
        """In order of name, so that the order in which they were typed changes nothing."""
        types: dict[str, Any] = {
            name: None if value is None else objective_class(name, value.get("type")).Config
            for name, value in sorted(values.items())
        }
        return TypeAdapter(TypedDict("Objectives", types)).validate_python(values)  # type: ignore[operator]

    @field_validator("env")
    @classmethod
    def _frames_leave_room_to_crop(cls, env: EnvConfig, info: ValidationInfo) -> EnvConfig:
        return env.model_copy(
            update={"margin": info.data.get("augmentation", AugmentationConfig()).crop}
        )

    @model_validator(mode="after")
    def _rounds_fit_replay(self) -> Self:
        if not self.off_policy:
            return self
        warmup, capacity = self.replay.warmup_steps, self.replay.capacity
        if warmup > capacity:
            raise ValueError(
                f"replay.warmup_steps ({warmup}) exceeds replay.capacity ({capacity}), so the "
                "warm-up would not fit. Lower replay.warmup_steps or raise replay.capacity."
            )
        if warmup < (least := self.envs * self.clip_spec.steps):
            raise ValueError(
                f"replay.warmup_steps ({warmup}) ends before {self.envs} environment(s) have "
                f"the {self.clip_spec.steps} step(s) that a sample spans. "
                f"Raise it to {least} or more."
            )
        if self.steps_per_round > -(-capacity // self.envs):
            raise ValueError(
                f"One round (envs × steps_per_round = {self.round_size}) exceeds "
                f"replay.capacity ({capacity}). Lower steps_per_round or raise replay.capacity."
            )
        return self

    @model_validator(mode="after")
    def _rollouts_can_teach(self) -> Self:
        if isinstance(self.agent, PPOConfig) and self.round_size < 2:
            raise ValueError(
                "PPO compares the steps of a rollout, so it needs two. Raise steps_per_round."
            )
        if (tempal := self.history) is None:
            return self
        if tempal.pretrains and tempal.random_steps < (least := 2 * self.envs):
            raise ValueError(
                f"tempal.random_steps ({tempal.random_steps}) leaves no pair to pretrain on. "
                f"Raise it to {least} or more, or set tempal.pretraining_updates=0."
            )
        if tempal.rollouts * self.steps_per_round < 2:
            raise ValueError("One step holds no pair. Raise steps_per_round or tempal.rollouts.")
        return self

    @model_validator(mode="after")
    def _parts_suit_each_other(self) -> Self:
        state = self.env.observation == "state"
        if state and (self.agent.kind != "sac" or self.augmentation.enabled):
            raise ValueError(
                "env.observation=state suits only SAC without augmentation. Use the sac-state "
                "recipe."
            )
        for name, objective in self.enabled_objectives.items():
            reason = objective.refusal(self)
            if state:
                reason = "a state has no encoder to train. Use a pixel recipe, such as sac."
            elif self.history is not None and self.history.branches == "history":
                reason = "only alignment trains a history's encoder. Set tempal.branches=ensemble."
            elif not self.off_policy and objective.future_frames > self.steps_per_round:
                reason = "it looks further ahead than a rollout. Raise steps_per_round."
            if reason:
                raise ValueError(f"objectives.{name} does not apply, because {reason}")
        return self

    @model_validator(mode="after")
    def _graphs_hold_only_known_code(self) -> Self:
        if self.learner.cuda_graph is True and self.users_classes:
            raise ValueError(
                f"learner.cuda_graph replays kernels without Python, so a counter or schedule in "
                f"{self.users_classes[0]} would silently stand still. Use learner.compile alone."
            )
        return self

    @model_validator(mode="after")
    def _networks_fit_frames(self) -> Self:
        least = 1
        if self.encoder.type is None and self.env.observation == "pixels":
            cells = 2 if "psrl" in self.enabled_objectives else 1  # a flow needs room to move
            least = _least_size(CONVOLUTIONS[self.encoder.convolutions], cells)
        if self.history is not None:
            least = max(least, _least_size(Embedder.LAYERS, 1))
        if self.env.frame_size < least:
            raise ValueError(
                f"env.frame_size ({self.env.frame_size}) is too small for this recipe's "
                f"convolutions. Raise it to {least} or more."
            )
        return self


def _after_loading(classes: list[str]) -> Config:
    """Unpickling would import a user's module by itself, with the global generators unseeded."""
    for name in classes:
        load_class(name)
    return Config.__new__(Config)


def _least_size(layers: Layers, cells: int) -> int:
    return next(size for size in range(256) if convolved_shape(size, layers)[1] >= cells)
