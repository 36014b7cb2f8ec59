"""PlaNet's settings."""

from pydantic import Field

from rl_repr.agents.world_models.gaussian import GaussianConfig
from rl_repr.config import RunConfig
from rl_repr.settings import Probability


class PlaNetConfig(GaussianConfig):
    """The `planet` recipe gives the inherited settings the paper's values."""

    discount: Probability = Field(1, description="The planner discounts rewards by this.")
    bits: int = Field(5, ge=1, le=8, description="The model sees this many bits of each pixel.")
    planning_steps: int = Field(12, ge=1, le=256, description="A plan has this many actions.")
    iterations: int = Field(10, ge=1, le=256, description="Each plan is refined this many times.")
    candidates: int = Field(
        1000, ge=2, le=100_000, description="Each refinement tries this many plans."
    )
    elites: int = Field(
        100, ge=1, description="The next plans are fitted to this many of the best."
    )

    def check(self, run: RunConfig) -> None:
        super().check(run)
        if self.elites >= self.candidates:
            raise ValueError(
                f"agent.elites ({self.elites}) must be fewer than agent.candidates "
                f"({self.candidates}), or the planner would choose nothing."
            )
