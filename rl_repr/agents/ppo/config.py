"""PPO's settings."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rl_repr.agents.on_policy import OnPolicyConfig
from rl_repr.config import RunConfig
from rl_repr.envs.base import ActionKind
from rl_repr.envs.config import ALL_OBSERVATIONS
from rl_repr.settings import Limit, Probability
from rl_repr.settings.schedules import Scheduled


class PPOConfig(OnPolicyConfig):
    """The defaults are those of the PPO in TempAl's code."""

    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete", "multi-discrete", "continuous")
    observations = ALL_OBSERVATIONS

    epochs: Annotated[int, Limit(1000)] = Field(
        3, ge=1, description="Each rollout gets this many shuffled passes."
    )
    batch_size: int = Field(
        256, ge=1, le=65_536, description="An update uses at most this many steps."
    )
    learning_rate: Scheduled[float] = Field(2e-4, gt=0, description="This is Adam's learning rate.")
    adam_epsilon: float = Field(1e-8, gt=0, description="This is Adam's ε.")
    weight_decay: float = Field(0, ge=0, description="This is AdamW's decay. Biases have none.")
    max_gradient_norm: float | None = Field(
        None, gt=0, description="Gradients are clipped to this norm. Null never clips."
    )

    discount: Scheduled[Probability] = Field(0.99, description="This is the discount factor γ.")
    gae_lambda: Probability = Field(0.95, description="This is λ of the advantage estimate.")
    reward_clip: float | None = Field(None, gt=0, description="Learning clips rewards to ± this.")
    scale_rewards: bool = Field(True, description="Values are learnt in a unit fitted to returns.")
    ratio_clip: Scheduled[float] = Field(0.1, gt=0, description="This is ε of the clipped loss.")
    value_weight: float = Field(0.5, ge=0, description="This weighs the value's squared error.")
    entropy_weight: Scheduled[float] = Field(0.01, ge=0, description="This weighs the entropy.")
    consistency_weight: float = Field(
        0.1, gt=0, description="This weighs the terms that tie augmented outputs to plain ones."
    )
    hidden_size: int = Field(512, ge=1, le=8192, description="Each hidden layer is this wide.")
    eval_sampled: bool = Field(
        True,
        exclude_if=bool,
        description="Discrete actions are sampled in evaluation. If not, the likeliest is taken.",
    )

    recurrent: Literal["none", "lstm", "gru"] = Field(
        "none",
        exclude_if=lambda kind: kind == "none",
        description="This layer gives the policy and the value a memory.",
    )
    recurrent_size: int = Field(128, ge=1, le=4096, description="That layer is this wide.")
    sequence_length: int = Field(
        32, ge=1, le=4096, description="Its gradients reach back at most this many steps."
    )

    @property
    def remembers(self) -> bool:
        return self.recurrent != "none"

    def sequence_steps(self, run: RunConfig) -> int:
        """The consecutive steps that stay together in a batch."""
        return min(self.sequence_length, run.steps_per_round) if self.remembers else 1

    def batches(self, run: RunConfig, steps: int) -> int:
        """The updates in a pass over that many steps. Their sizes agree to within a sequence."""
        length = self.sequence_steps(run)
        return -(-(steps // length) // max(self.batch_size // length, 1))

    def unused(self) -> dict[str, str]:
        of_memory = () if self.remembers else ("recurrent_size", "sequence_length")
        return dict.fromkeys(of_memory, "agent.recurrent is none")

    def updates_per_rollout(self, run: RunConfig) -> int:
        return self.epochs * self.batches(run, run.round_size)

    def check(self, run: RunConfig) -> None:
        if run.round_size < 2:
            raise ValueError(
                "PPO compares the steps of a rollout, so it needs two. Raise steps_per_round."
            )
        if run.steps_per_round % self.sequence_steps(run):
            raise ValueError(
                f"agent.sequence_length ({self.sequence_length}) must divide steps_per_round "
                f"({run.steps_per_round}), so that a rollout splits into whole sequences."
            )

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        plain = {"agent.consistency_weight": "nothing is augmented"}
        return super().unused_in(run) | ({} if run.augmentation.enabled else plain)
