"""SAC's settings."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rl_repr.settings import Probability, Settings


class SACConfig(Settings):
    """The defaults are those that most pixel recipes share."""

    kind: Literal["sac"] = Field("sac", description="set by the recipe")

    batch_size: int = Field(512, ge=1, le=4096, description="samples in one update")
    updates_per_step: float = Field(1, gt=0, description="the replay ratio, after warm-up")
    learning_rate: float = Field(1e-3, gt=0, description="of the actor, the critic and the encoder")
    discount: Probability = Field(0.99, description="γ")
    scale_rewards: bool = Field(True, description="learn in a unit measured from the rewards")
    views: int = Field(1, ge=1, le=8, description="augmentations of each stack: DrQ's K and M")

    actor_period: int = Field(2, ge=1, description="updates between the actor's and temperature's")
    target_period: int = Field(2, ge=1, description="updates between moves of the target network")
    q_target_rate: float = Field(0.01, gt=0, le=1, description="τ of the Q networks")
    encoder_target_rate: float = Field(0.05, gt=0, le=1, description="τ of all that precedes them")

    initial_temperature: float = Field(0.1, gt=0, description="α at the start")
    temperature_learning_rate: float = Field(1e-4, gt=0, description="of α's Adam")
    temperature_beta1: float = Field(0.5, ge=0, lt=1, description="β₁ of the temperature's Adam")

    hidden_size: int = Field(
        1024, ge=1, le=8192, description="width of the actor's and critics' two layers"
    )
    feature_size: int = Field(50, ge=2, le=8192, description="width of a latent's projection")
    feature_tanh: bool = Field(False, description="squash the projection after its LayerNorm")
    centre_taps: bool = Field(False, description="only each kernel's middle tap starts non-zero")
    log_std_min: float = Field(-10, description="lowest log deviation of the policy")
    log_std_max: float = Field(2, description="highest log deviation of the policy")

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.log_std_min >= self.log_std_max:
            raise ValueError(
                f"agent.log_std_min ({self.log_std_min}) must be below "
                f"agent.log_std_max ({self.log_std_max})."
            )
        return self
