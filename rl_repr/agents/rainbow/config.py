"""Rainbow's settings."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rl_repr.settings import Probability, Settings


class RainbowConfig(Settings):
    """The defaults are those that the Atari-100k recipes share."""

    kind: Literal["rainbow"] = Field("rainbow", description="set by the recipe")

    batch_size: int = Field(32, ge=1, le=4096, description="samples in one update")
    updates_per_step: float = Field(1, gt=0, description="the replay ratio, after warm-up")
    learning_rate: float = Field(1e-4, gt=0, description="of Adam")
    adam_epsilon: float = Field(1.5e-4, gt=0, description="ε of Adam")
    max_gradient_norm: float | None = Field(
        10, gt=0, description="gradients are clipped to it; null never clips"
    )

    discount: Probability = Field(0.99, description="γ")
    n_step: int = Field(10, ge=1, description="rewards in a target before it bootstraps")
    reward_clip: float | None = Field(None, gt=0, description="for learning; scores stay raw")
    scale_rewards: bool = Field(True, description="learn in a unit measured from the returns")
    double_q: bool = Field(True, description="the online network picks the bootstrap action")
    target_period: int = Field(1, ge=1, description="updates between copies to the target network")

    hidden_size: int = Field(256, ge=1, le=8192, description="width of each stream's hidden layer")
    dueling: bool = Field(True, description="separate value and advantage streams")
    encoder_gradient_scale: float = Field(1, ge=0, description="of the RL loss's, into the encoder")
    loss: Literal["c51", "huber"] = Field(
        "c51", description="c51 learns distributions of returns, and huber their means"
    )
    atoms: int = Field(51, ge=2, le=1001, description="of C51's support")
    value_min: float | None = Field(None, description="the lowest atom; null follows the returns")
    value_max: float | None = Field(None, description="the highest atom; null follows the returns")
    priority: Literal["cross_entropy", "kl", "total"] = Field(
        "cross_entropy", description="C51's; total adds the objectives' mean to the cross-entropy"
    )

    noisy_sigma: float = Field(0, ge=0, description="σ₀ of the noisy layers; 0 makes them plain")
    epsilon_start: Probability = Field(0, description="holds throughout the warm-up")
    epsilon_end: Probability = Field(0, description="ε once it has decayed")
    epsilon_decay_steps: int = Field(0, ge=0, description="counted from the end of the warm-up")
    eval_epsilon: Probability = Field(0.001, description="ε in evaluation")
    eval_noise: bool = Field(False, description="keep the noisy layers' noise on in evaluation")

    @property
    def measures_returns(self) -> bool:
        """Whether values are learnt in a measured unit, and not in the environment's."""
        if self.loss == "c51":
            return self.value_min is None or self.value_max is None
        return self.scale_rewards

    def unused(self) -> dict[str, str]:
        idle = {} if self.noisy_sigma else {"eval_noise": "agent.noisy_sigma is 0"}
        if self.loss == "c51":
            return idle | {"scale_rewards": "C51's scale is set by agent.value_min and value_max"}
        c51_only = ("atoms", "value_min", "value_max", "priority")
        return idle | dict.fromkeys(c51_only, "agent.loss is huber")

    def epsilon(self, steps_after_warmup: int) -> float:
        """The chance of a random action in training."""
        if steps_after_warmup >= self.epsilon_decay_steps:
            return self.epsilon_end
        progress = steps_after_warmup / self.epsilon_decay_steps if steps_after_warmup > 0 else 0
        return self.epsilon_start + progress * (self.epsilon_end - self.epsilon_start)

    @model_validator(mode="after")
    def _support_is_ordered(self) -> Self:
        if self.value_min is None or self.value_max is None:
            return self
        if self.value_min >= self.value_max:
            raise ValueError(
                f"agent.value_min ({self.value_min}) must be below "
                f"agent.value_max ({self.value_max})."
            )
        return self
