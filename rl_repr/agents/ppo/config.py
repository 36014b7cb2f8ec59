"""PPO's settings."""

from typing import Literal

from pydantic import Field

from rl_repr.settings import Probability, Settings


class PPOConfig(Settings):
    """The defaults are those of TempAl's code. A rollout is one round."""

    kind: Literal["ppo"] = Field("ppo", description="set by the recipe")

    epochs: int = Field(3, ge=1, description="shuffled passes over each rollout")
    batch_size: int = Field(256, ge=1, le=65_536, description="the most steps in one update")
    learning_rate: float = Field(2e-4, gt=0, description="of Adam")
    adam_epsilon: float = Field(1e-8, gt=0, description="ε of Adam")
    max_gradient_norm: float | None = Field(
        None, gt=0, description="gradients are clipped to it; null never clips"
    )

    discount: Probability = Field(0.99, description="γ")
    gae_lambda: Probability = Field(0.95, description="λ of the advantage estimate")
    reward_clip: float | None = Field(None, gt=0, description="for learning; scores stay raw")
    scale_rewards: bool = Field(True, description="learn in a unit measured from the returns")
    ratio_clip: float = Field(0.1, gt=0, description="ε of the clipped objective")
    value_weight: float = Field(0.5, ge=0, description="of the mean squared error")
    entropy_weight: float = Field(0.01, ge=0, description="of the entropy bonus")
    consistency_weight: float = Field(
        0.1, gt=0, description="of the terms that tie augmented outputs to plain ones"
    )

    hidden_size: int = Field(
        512, ge=1, le=8192, description="width of the layer after the convolutions"
    )

    def batches(self, rollout_steps: int) -> int:
        """Updates in one pass. They are equal in size, to within a step."""
        return -(-rollout_steps // self.batch_size)
