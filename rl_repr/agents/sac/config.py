"""SAC's settings."""

from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from rl_repr.agents.off_policy import OffPolicyConfig
from rl_repr.config import RunConfig
from rl_repr.envs.config import ALL_OBSERVATIONS
from rl_repr.experience import ClipSpec
from rl_repr.settings import Limit, Probability
from rl_repr.settings.schedules import Scheduled

_OF_PIXELS = ("views", "encoder_target_rate", "centre_taps")


class TwinCriticConfig(OffPolicyConfig):
    """What SAC shares with DrQ-v2."""

    actions = ("continuous",)
    observations = ALL_OBSERVATIONS

    batch_size: int = Field(512, ge=1, le=4096, description="An update uses this many samples.")
    learning_rate: Scheduled[float] = Field(
        1e-3, gt=0, description="The actor, the critic and the encoder learn at this rate."
    )
    weight_decay: float = Field(0, ge=0, description="This is AdamW's decay. Biases have none.")
    discount: Scheduled[Probability] = Field(0.99, description="This is the discount factor γ.")
    n_step: Annotated[Scheduled[int], Limit(10_000)] = Field(
        1, ge=1, description="A target sums this many rewards."
    )
    scale_rewards: bool = Field(True, description="Values are learnt in a unit fitted to rewards.")
    hidden_size: int = Field(1024, ge=1, le=8192, description="Each hidden layer is this wide.")
    feature_size: int = Field(50, ge=2, le=8192, description="A latent is projected to this size.")
    feature_tanh: bool = Field(False, description="A tanh follows the projection's LayerNorm.")

    @property
    def horizon(self) -> int:
        return self.n_step

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        of_pixels = ["agent.feature_size", "agent.feature_tanh"] * (run.env.observation == "state")
        return dict.fromkeys(of_pixels, "env.observation is state")


class SACConfig(TwinCriticConfig):
    """The defaults are those that most pixel recipes share."""

    views: int = Field(1, ge=1, le=8, description="Each stack gets this many views (DrQ's K, M).")

    actor_period: int = Field(
        2, ge=1, description="The actor and α learn at this interval of updates."
    )
    target_period: int = Field(
        2, ge=1, description="The target network moves at this interval of updates."
    )
    q_target_rate: float = Field(
        0.01, gt=0, le=1, description="The target's Q networks move at this rate."
    )
    encoder_target_rate: float = Field(
        0.05, gt=0, le=1, description="The target's encoder and projection move at this rate."
    )

    initial_temperature: float = Field(0.1, gt=0, description="The temperature α starts here.")
    temperature_learning_rate: float = Field(1e-4, gt=0, description="α learns at this rate.")
    temperature_beta1: float = Field(0.5, ge=0, lt=1, description="This is β₁ of α's Adam.")

    centre_taps: bool = Field(False, description="Only each kernel's middle tap starts non-zero.")
    log_std_min: float = Field(-10, description="The policy's log deviation stays above this.")
    log_std_max: float = Field(2, description="The policy's log deviation stays below this.")

    @property
    def horizon(self) -> int:
        """One step leads to the very next stack, which the clip's own frames hold."""
        return 0 if isinstance(self.n_step, int) and self.n_step == 1 else self.n_step

    @property
    def target_pace(self) -> float:
        return self.encoder_target_rate / self.target_period

    def clip_spec(self, run: RunConfig) -> ClipSpec:
        return replace(super().clip_spec(run), future=max(run.future_frames, 1))

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        if run.env.observation == "state":
            own = {f"agent.{name}": "env.observation is state" for name in _OF_PIXELS}
            return super().unused_in(run) | own
        if run.encoder.type or run.encoder.convolutions != "control":
            # Through several strides, middle taps alone would see about one pixel in a hundred.
            return {"agent.centre_taps": "it suits only encoder.convolutions=control"}
        return {}

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.log_std_min >= self.log_std_max:
            raise ValueError(
                f"agent.log_std_min ({self.log_std_min}) must be below "
                f"agent.log_std_max ({self.log_std_max})."
            )
        return self
