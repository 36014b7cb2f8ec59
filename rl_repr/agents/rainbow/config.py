"""Rainbow's settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rl_repr.agents.off_policy import OffPolicyConfig
from rl_repr.config import RunConfig
from rl_repr.envs.config import ALL_OBSERVATIONS
from rl_repr.settings import Limit, Probability
from rl_repr.settings.schedules import Scheduled


class RainbowConfig(OffPolicyConfig):
    """The defaults are those that the Atari-100k recipes share."""

    observations = ALL_OBSERVATIONS

    learning_rate: Scheduled[float] = Field(1e-4, gt=0, description="This is Adam's learning rate.")
    adam_epsilon: float = Field(1.5e-4, gt=0, description="This is Adam's ε.")
    weight_decay: float = Field(0, ge=0, description="This is AdamW's decay. Biases have none.")
    max_gradient_norm: float | None = Field(
        10, gt=0, description="Gradients are clipped to this norm. Null never clips."
    )

    discount: Scheduled[Probability] = Field(0.99, description="This is the discount factor γ.")
    n_step: Annotated[Scheduled[int], Limit(10_000)] = Field(
        10, ge=1, description="A target sums this many rewards."
    )
    reward_clip: float | None = Field(None, gt=0, description="Learning clips rewards to ± this.")
    scale_rewards: bool = Field(True, description="Values are learnt in a unit fitted to returns.")
    double_q: bool = Field(True, description="The online network picks the bootstrap action.")
    target_period: int = Field(
        1, ge=1, description="The target network moves at this interval of updates."
    )
    target_rate: float = Field(
        1, gt=0, le=1, description="It then moves this share of the way to the online network."
    )
    act_with_target: bool = Field(
        False, description="The target network plays, in training and in evaluation."
    )

    hidden_size: int = Field(256, ge=1, le=8192, description="Each hidden layer is this wide.")
    dueling: bool = Field(True, description="The head has value and advantage streams.")
    shared_hidden: bool = Field(False, description="Both streams read one hidden layer.")
    initialisation: Literal["pytorch", "orthogonal", "xavier"] = Field(
        "pytorch",
        description="The weights start as PyTorch's, as orthogonal ones in the encoder, or as "
        "Xavier's throughout. With the last two, those layers' biases start at 0.",
    )
    encoder_gradient_scale: float = Field(
        1,
        ge=0,
        description="The RL loss's gradient is multiplied by this as it enters the encoder.",
    )
    loss: Literal["c51", "huber"] = Field(
        "c51", description="c51 learns distributions of returns, and huber learns their means."
    )
    atoms: int = Field(51, ge=2, le=1001, description="C51's support has this many atoms.")
    value_min: float | None = Field(
        None, description="This is the lowest atom's value. Null fits it to the returns."
    )
    value_max: float | None = Field(
        None, description="This is the highest atom's value. Null fits it to the returns."
    )
    priority: Literal["cross_entropy", "kl", "total"] = Field(
        "cross_entropy", description="C51 prioritises by this; total adds the objectives' mean."
    )

    noisy_sigma: float = Field(0, ge=0, description="This is the noisy layers' σ₀. 0 has no noise.")
    epsilon_start: Probability = Field(0, description="ε has this value during the warm-up.")
    epsilon_end: Probability = Field(0, description="After the warm-up, ε moves linearly to this.")
    epsilon_decay_steps: int = Field(
        0, ge=0, description="ε reaches its last value this many steps after the warm-up."
    )
    eval_epsilon: Probability = Field(0.001, description="ε has this value in evaluation.")
    eval_noise: bool = Field(False, description="The noisy layers stay noisy in evaluation.")

    @property
    def horizon(self) -> int:
        return self.n_step

    @property
    def has_target(self) -> bool:
        """A target that is copied after every update would be the online network itself."""
        return self.target_period > 1 or self.target_rate < 1

    @property
    def target_pace(self) -> float:
        return self.target_rate / self.target_period

    @property
    def measures_returns(self) -> bool:
        """Whether values are learnt in a measured unit, and not in the environment's."""
        if self.loss == "c51":
            return self.value_min is None or self.value_max is None
        return self.scale_rewards

    def unused(self) -> dict[str, str]:
        idle = {} if self.noisy_sigma else {"eval_noise": "agent.noisy_sigma is 0"}
        idle |= {} if self.dueling else {"shared_hidden": "agent.dueling is false"}
        if self.loss == "c51":
            return idle | {"scale_rewards": "C51's scale is set by agent.value_min and value_max"}
        c51_only = ("atoms", "value_min", "value_max", "priority")
        return idle | dict.fromkeys(c51_only, "agent.loss is huber")

    def steady_state(self, run: RunConfig) -> RunConfig:
        return super().steady_state(run).with_settings("agent", epsilon_decay_steps=0)

    def epsilon(self, steps_after_warmup: int) -> float:
        """The chance of a random action in training."""
        if steps_after_warmup >= self.epsilon_decay_steps:
            return self.epsilon_end
        progress = steps_after_warmup / self.epsilon_decay_steps if steps_after_warmup > 0 else 0
        return self.epsilon_start + progress * (self.epsilon_end - self.epsilon_start)

    @model_validator(mode="after")
    def _there_is_a_target_to_act_with(self) -> Self:
        if self.act_with_target and not self.has_target:
            raise ValueError(
                "agent.act_with_target needs a target network that trails the online one. Set "
                "agent.target_rate=0.005, as BBF does, or set agent.act_with_target=false."
            )
        return self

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
