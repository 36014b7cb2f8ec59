"""Dreamer's settings."""

from pydantic import Field

from rl_repr.agents.world_models.gaussian import GaussianConfig
from rl_repr.settings import Probability
from rl_repr.settings.schedules import Scheduled


class DreamerConfig(GaussianConfig):
    """The defaults are those of the authors' code."""

    imagination_steps: int = Field(15, ge=2, le=256, description="Rollouts are this long.")
    return_lambda: Probability = Field(0.95, description="This is λ of the returns.")
    actor_learning_rate: Scheduled[float] = Field(
        8e-5, gt=0, description="This is the actor's rate."
    )
    critic_learning_rate: Scheduled[float] = Field(
        8e-5, gt=0, description="This is the critic's rate."
    )
