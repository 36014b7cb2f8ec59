"""A run's settings, and what its agent and its objectives declare through theirs.

No agent or loss is named here. The classes share a file because each refers to the others.
"""

import builtins
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from operator import not_
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rl_repr.compute.acceleration import LearnerConfig
from rl_repr.compute.choices import Precision
from rl_repr.envs import EnvConfig, EnvSpec
from rl_repr.envs.base import ActionKind
from rl_repr.envs.config import ObservationKind
from rl_repr.experience import ClipSpec
from rl_repr.networks.augment import AugmentationConfig
from rl_repr.networks.encoders import Encoder, EncoderConfig
from rl_repr.networks.layers import Layers, convolved_shape
from rl_repr.plugins import load_class
from rl_repr.settings import Limit, Settings
from rl_repr.settings.schedules import AS_TEXT, Schedule, value_at
from rl_repr.settings.sections import (
    CheckpointConfig,
    DataConfig,
    EvalConfig,
    InitConfig,
    ReplayConfig,
    ResetsConfig,
)

Sampling = Literal["clips", "windows", "rollouts"]


@dataclass(frozen=True)
class Phase:
    """A part of the run with its own mix of acting and updating.

    Attributes:
        steps: The environments first take this many steps.
        updates: `Agent.pretrain` then makes this many updates, while the environments wait.
        updates_per_slice: The run logs, and may save a checkpoint, after each slice.
        warning: Takes the last slice's metrics, and returns a warning for the user or None.
        trains: Ordinary training begins with its steps, and goes on through any later phases'.
            Otherwise it begins after the last phase.
    """

    name: str
    steps: int = 0
    updates: int = 0
    updates_per_slice: int = 100
    warning: Callable[[Mapping[str, float]], str | None] = lambda metrics: None
    trains: bool = False


class AgentConfig(Settings, ABC):
    """An agent's settings, and what it needs from the run.

    Attributes:
        actions: The action spaces that it accepts.
        observations: The values of `env.observation` that it accepts.
        sampling: Whether it draws clips or long windows from all of replay, or reads rollouts.
        sections: Groups of settings that it adds at the top of a recipe. Null switches one off.
        splits_batches: Several learners can share its updates, through `compute.shares`. This is
            asked only of an agent that is not built in.
    """

    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete",)
    observations: ClassVar[tuple[ObservationKind, ...]] = ("pixels", "grid")
    sampling: ClassVar[Sampling]
    sections: ClassVar[Mapping[str, builtins.type[Settings]]] = {}
    splits_batches: ClassVar[bool] = False

    kind: str | None = Field(None, description="The recipe sets this to its built-in agent.")
    type: str | None = Field(None, description="This names your own agent, as module:Class.")
    batch_size: int = Field(32, ge=1, le=4096, description="An update uses this many samples.")

    @abstractmethod
    def clip_spec(self, run: "RunConfig") -> ClipSpec:
        """The frames and steps that replay must serve around each sampled step."""

    @abstractmethod
    def capacity_per_env(self, run: "RunConfig") -> int:
        """How many of each environment's newest steps the agent may ask for."""

    @abstractmethod
    def capacity_settings(self, run: "RunConfig") -> str:
        """The settings that decide that capacity, for a message."""

    @abstractmethod
    def updates_in(self, run: "RunConfig", steps: int) -> int:
        """The updates that it makes in the first `steps` steps of ordinary training."""

    def phases(self, run: "RunConfig") -> list[Phase]:
        """What comes before ordinary training, or interrupts it, in order."""
        return []

    def learns_without_rewards(self, run: "RunConfig") -> bool:
        """Whether `Agent.learn_without_rewards` trains anything on a dataset."""
        return False

    @property
    def target_pace(self) -> float:
        """How far one update moves the objectives' target network towards the online one."""
        return 1

    def extra_bytes(self) -> int:
        """The size of the policy's extras of one step, if it matters beside that of a frame."""
        return 0

    def initial_weights(self, run: "RunConfig", spec: EnvSpec) -> dict[str, np.ndarray]:
        """Arrays, named as in the agent's `state_dict`, that replace its random ones."""
        return {}

    def check(self, run: "RunConfig") -> None:
        """Raise a `ValueError` that names the fix, if the agent cannot work in that run."""

    def refusal(self, run: "RunConfig", objective: "ObjectiveConfig") -> str | None:
        """Why the agent cannot train that objective, and the fix; None if it can."""
        return None

    def unused_in(self, run: "RunConfig") -> dict[str, str]:
        """The run's dotted keys that have no effect with this agent, each with the reason."""
        return {}

    def steady_state(self, run: "RunConfig") -> "RunConfig":
        """The run with its phases and its early random actions cut short, for `rl-repr bench`."""
        return run

    def schedules(self) -> dict[str, Schedule]:
        """The settings that change during the run."""
        return {name: value for name, value in self if isinstance(value, Schedule)}

    @field_validator("*", mode="wrap")
    @classmethod
    def _number_or_schedule(cls, value: Any, check: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if AS_TEXT not in field.metadata or not isinstance(value, str | Schedule):
            return check(value)
        if str(value).strip()[:1].isalpha():
            return Schedule.parse(str(value), check)
        return check(value)


class ObjectiveConfig(Settings):
    """An objective's settings, and what it needs from the run.

    Attributes:
        least_cells: The smallest height and width of a latent that it can work on.
    """

    least_cells: ClassVar[int] = 1

    type: str | None = Field(None, description="This names your own objective, as module:Class.")
    weight: float = Field(1, ge=0, description="The objective's loss is multiplied by this.")
    learning_rate: float | None = Field(
        None, gt=0, description="With a rate, it has its own Adam. With null, it joins the RL loss."
    )

    @property
    def enabled(self) -> bool:
        """False if these settings leave nothing to train."""
        return True

    @property
    def future_frames(self) -> int:
        """How many frames it needs after the sampled stack."""
        return 0

    def unused(self) -> dict[str, str]:
        reason = "it takes an Adam step of its own, which would cancel a weight"
        return {} if self.learning_rate is None else {"weight": reason}

    def refusal(self, run: "RunConfig") -> str | None:
        """Why this objective cannot work in that run, and the fix; None if it can."""
        return None


class RunConfig(Settings):
    """A resolved recipe. `recipes.schema.validate` builds it, and chooses its parts' classes."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, SerializeAsAny[Settings] | None]  # the agent's `sections`

    recipe: str = Field(description="A recipe file builds on the recipe that this names.")
    preset: str = Field(description="This preset is laid over the recipe.")
    name: str | None = Field(
        None,
        min_length=1,
        max_length=60,
        exclude_if=not_,
        coerce_numbers_to_str=True,
        description="Reports call the method by this name.",
    )
    seed: Annotated[int, Limit(2**128)] = Field(
        0, ge=0, description="Every random stream follows from this."
    )
    # A checkpoint's name has twelve digits.
    steps: Annotated[int, Limit(10**12)] = Field(
        100_000, ge=1, description="The run takes this many steps in all."
    )
    envs: int = Field(1, ge=1, le=4096, description="Training uses this many environments.")
    envs_per_group: int = Field(1, ge=1, description="This many environments act as one batch.")
    steps_per_round: int = Field(
        1, ge=1, description="Each environment takes this many steps in a round."
    )
    lag: int = Field(0, ge=0, le=16, description="Collection runs this many rounds ahead.")
    precision: Precision = Field(
        "auto", description="The learner's wide layers use this precision."
    )
    log_every: int = Field(500, ge=1, description="Metrics are logged at this interval of steps.")

    augmentation: AugmentationConfig = AugmentationConfig()
    env: EnvConfig
    encoder: SerializeAsAny[EncoderConfig] = EncoderConfig()
    agent: SerializeAsAny[AgentConfig]
    objectives: dict[str, SerializeAsAny[ObjectiveConfig] | None] = Field(default_factory=dict)
    data: DataConfig | None = Field(None, exclude_if=not_)
    init: InitConfig | None = Field(None, exclude_if=not_)
    resets: ResetsConfig | None = None
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()

    def __reduce__(self) -> tuple[Any, ...]:
        return _after_loading, (self.users_classes,), self.__getstate__()

    def with_settings(self, section: str, **changes: Any) -> Self:
        """A copy with some settings of one section changed. They are not checked."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=changes)})

    @property
    def users_classes(self) -> list[str]:
        """The `module:Class` of each agent, encoder or objective that is not built in."""
        parts: list[Any] = [self.agent, self.encoder, *self.enabled_objectives.values()]
        return [part.type for part in parts if part.type]

    @property
    def enabled_objectives(self) -> dict[str, ObjectiveConfig]:
        """The objectives to build, by name."""
        return {name: one for name, one in self.objectives.items() if one and one.enabled}

    @property
    def future_frames(self) -> int:
        """How many frames the objectives need after a sampled stack."""
        return max((one.future_frames for one in self.enabled_objectives.values()), default=0)

    def build_encoder(self, spec: EnvSpec, state_width: int = 0) -> Encoder:
        """A new encoder of frame stacks, as the `encoder` settings describe it.

        Args:
            state_width: States pass through one layer of this width, or with 0 stay as they are.
        """
        seen = self.augmentation.seen_shape(spec.frame_shape)
        return self.encoder.build((self.env.frame_stack, *seen), state_width)

    @property
    def groups(self) -> int:
        return -(-self.envs // self.envs_per_group)

    def envs_of(self, groups: range) -> range:
        """The environments of some groups. The last group may be a smaller one."""
        size = self.envs_per_group
        return range(self.envs)[groups.start * size : groups.stop * size]

    @property
    def round_size(self) -> int:
        return self.envs * self.steps_per_round

    @property
    def phases(self) -> list[tuple[Phase, int]]:
        """Each of the agent's phases, with the run's step after which its updates are due."""
        found, steps = [], 0
        for phase in self._declared_phases:
            found.append((phase, steps := steps + phase.steps))
            if phase.updates:  # they come between two rounds, and the next phase after them
                steps = self._whole_rounds(steps)
        return found

    @property
    def _declared_phases(self) -> list[Phase]:
        return [] if self.data else self.agent.phases(self)

    @property
    def interruptions(self) -> list[str]:
        """The names of the phases that interrupt ordinary training with updates of their own."""
        later = dropwhile(lambda phase: not phase.trains, self._declared_phases)
        return list(dict.fromkeys(phase.name for phase in later if phase.updates))

    @property
    def warmup_steps(self) -> int:
        """The steps before ordinary training. Rollouts and pretraining need whole rounds."""
        before = takewhile(lambda due: not due[0].trains, self.phases)
        last, steps = [(Phase("none"), 0), *before][-1]
        whole = last.updates or self.agent.sampling == "rollouts"
        return self._whole_rounds(steps) if whole else steps

    def _whole_rounds(self, steps: int) -> int:
        return -(-steps // self.round_size) * self.round_size

    def updates_by(self, steps: int) -> int:
        """The updates of ordinary training in the run's first `steps` steps."""
        if self.data:
            return steps
        return self.agent.updates_in(self, max(steps - self.warmup_steps, 0))

    @property
    def unit(self) -> str:
        """What messages call the run's steps."""
        return "updates" if self.data else "steps"

    def frames_in(self, steps: int) -> int:
        """The emulator's or simulator's steps in that many of the run's."""
        return 0 if self.data else steps * self.env.action_repeat

    @property
    def reset_updates(self) -> range:
        """The updates, counted from 0, that a reset is due before.

        As in BBF, the warm-up counts as if it had made updates, and a reset is due only if a whole
        interval follows it.
        """
        if self.resets is None or self.data:
            return range(0)
        period, head_start = self.resets.every, self.agent.updates_in(self, self.warmup_steps)
        last = self.agent.updates_in(self, self.steps) - head_start - period
        return range(period - head_start % period, last + 1, period)

    def resets_before(self, updates: range) -> bool:
        """Whether a reset comes before the round that makes those updates."""
        if self.resets is None:
            return False
        return bool(set(filter(self.reset_updates.__contains__, updates)) - {*self.resets.left_out})

    @property
    def clip_spec(self) -> ClipSpec:
        return self.agent.clip_spec(self)

    @property
    def capacity_per_env(self) -> int:
        return self.agent.capacity_per_env(self)

    @property
    def ring_per_env(self) -> int:
        """A shard also keeps the oldest step's stack, and rounds that were inserted early."""
        spare = self.clip_spec.history + (self.lag + 1) * self.steps_per_round
        return self.capacity_per_env + spare

    def stream_lengths(self, steps: int) -> np.ndarray:
        """[envs] each environment's share of `steps`; the lowest ids take the remainder."""
        return (steps + self.envs - 1 - np.arange(self.envs)) // self.envs

    def beta(self, steps: int) -> float:
        """The importance exponent, which anneals from the warm-up's end to the run's."""
        replay = self.replay
        span = max((replay.beta_steps or self.steps) - replay.warmup_steps, 1)
        progress = min((steps - replay.warmup_steps) / span, 1)
        return replay.beta_start + progress * (replay.beta_end - replay.beta_start)

    def with_schedules_of(self, earlier: Self) -> Self:
        """The same run under another budget, where β and the resets go on as they began."""
        if self.data or self.steps == earlier.steps or earlier.steps <= self.replay.warmup_steps:
            return self
        run, added = self, self.reset_updates[len(earlier.reset_updates) :]
        if self.resets and earlier.resets:
            missed = [one for one in added[:1] if one < earlier.updates_by(earlier.steps)]
            run = self.with_settings("resets", left_out=[*earlier.resets.left_out, *missed])
        return run.with_settings("replay", beta_steps=earlier.replay.beta_steps or earlier.steps)

    def unused(self) -> dict[str, str]:
        of_pixels = ("encoder", "augmentation") if self.env.observation == "state" else ()
        return dict.fromkeys(of_pixels, "env.observation is state") | self.agent.unused_in(self)

    def check_frame_size(self, layers: Layers, cells: int = 1) -> None:
        """Refuse frames from which those convolutions would not leave `cells` × `cells`."""
        least = next(size for size in range(256) if convolved_shape(size, layers)[1] >= cells)
        least = math.ceil(least / self.env.aspect)
        if self.env.main == "pixels" and self.env.frame_size < least:
            raise ValueError(
                f"env.frame_size ({self.env.frame_size}) is too small for this recipe's "
                f"convolutions. Raise it to {least} or more."
            )

    @field_validator("env")
    @classmethod
    def _frames_leave_room_to_crop(cls, env: EnvConfig, info: ValidationInfo) -> EnvConfig:
        crop = info.data.get("augmentation", AugmentationConfig()).crop
        return env.model_copy(update={"margin": crop})

    @model_validator(mode="after")
    def _parts_suit_each_other(self) -> Self:
        observation, objectives = self.env.observation, self.enabled_objectives
        state = observation == "state"
        if observation not in self.agent.observations:
            fix = "Use a built-in agent" if self.agent.type else "Use another recipe"
            fix += ", learn from what it renders with env.pixels=true" * self.env.custom
            raise ValueError(
                f"env.observation={observation} does not suit this recipe's agent, which takes "
                f"{' or '.join(self.agent.observations)}. {fix}, or pick other entries with "
                "env.keys."
            )
        self.agent.check(self)
        for name, objective in objectives.items():
            reason = self.agent.refusal(self, objective) or objective.refusal(self)
            if state:
                reason = "a state has no encoder to train. Learn from pixels, or leave it out."
                if self.env.custom:
                    reason += " With env.pixels=true, the agent observes what the task renders."
            if reason:
                raise ValueError(f"objectives.{name} does not apply, because {reason}")
        if state and self.augmentation.enabled:
            hint = " with env.pixels=true" if self.env.custom else ""
            raise ValueError(
                f"The states of {self.env.id} cannot be augmented, as these settings ask. Use the "
                f"dqn, sac or ppo recipe as it is, or learn from pixels{hint}."
            )
        if self.learner.cuda_graph is True and self.users_classes:
            raise ValueError(
                f"learner.cuda_graph replays kernels without Python, so a counter or schedule in "
                f"{self.users_classes[0]} would silently stand still. Use learner.compile alone."
            )
        if self.encoder.unpadded and not state:
            cells = max((one.least_cells for one in objectives.values()), default=1)
            self.check_frame_size(self.encoder.layers, cells)
        return self

    @model_validator(mode="after")
    def _learning_lasts(self) -> Self:
        steps = max(self.steps - (1 if self.data else self.round_size), 0)
        for name, schedule in self.agent.schedules().items():
            now = {"updates": self.updates_by(steps), "reset_at": (self.reset_updates or [0])[-1]}
            value = value_at(schedule, steps=steps, **now)
            if name.endswith("learning_rate") and schedule.end == value == 0:
                raise ValueError(
                    f"agent.{name} reaches 0 after {schedule.length:,} {schedule.unit}, so the "
                    f"rest of the run's {self.steps:,} steps would learn nothing. Lower --steps, "
                    "or start a run with a longer schedule."
                )
        return self


def _after_loading(classes: list[str]) -> RunConfig:
    """Unpickling would import a user's module by itself, with the global generators unseeded."""
    for name in classes:
        load_class(name)
    return RunConfig.__new__(RunConfig)
