"""The settings of every agent that has a recurrent state-space model."""

from abc import abstractmethod

from pydantic import Field

from rl_repr.agents.off_policy import OffPolicyConfig
from rl_repr.config import ObjectiveConfig, RunConfig
from rl_repr.experience import WindowSpec

_OF_CLIPS = ("priority_exponent", "beta_start", "beta_end", "beta_steps", "prefetch")


class WorldModelConfig(OffPolicyConfig):
    """A batch is `batch_size` windows of `sequence_length` frames."""

    sampling = "windows"

    batch_size: int = Field(50, ge=1, le=4096, description="An update uses this many windows.")
    sequence_length: int = Field(
        50, ge=2, le=1024, description="The model learns from this many frames of each window."
    )
    scale_rewards: bool = Field(True, description="Rewards are learnt in a unit fitted to them.")

    @property
    @abstractmethod
    def window_spec(self) -> WindowSpec:
        """The batches that it asks replay for."""

    @property
    def horizon(self) -> int:
        return self.window_spec.length

    def steady_state(self, run: RunConfig) -> RunConfig:
        return run.with_settings("replay", warmup_steps=run.envs * self.horizon)

    def check(self, run: RunConfig) -> None:
        super().check(run)
        if run.env.frame_stack != 1:
            raise ValueError(
                "A world model sees one frame at a time, and remembers the others. Remove "
                "env.frame_stack."
            )
        if run.replay.capacity < (least := 2 * run.envs * self.horizon):
            raise ValueError(
                f"replay.capacity ({run.replay.capacity}) must hold two windows for each "
                f"environment. Raise it to {least} or more."
            )

    def refusal(self, run: RunConfig, objective: ObjectiveConfig) -> str | None:
        if objective.future_frames >= self.sequence_length:
            return "it looks further ahead than a window. Raise agent.sequence_length."
        return None

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        unused = {f"replay.{name}": "this agent learns from windows" for name in _OF_CLIPS}
        if not run.enabled_objectives:
            unused["augmentation"] = "a world model augments frames only for objectives"
        return unused
