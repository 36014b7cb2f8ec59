"""DrQ-v2's settings."""

from pydantic import Field

from rl_repr.agents.sac.config import TwinCriticConfig
from rl_repr.config import RunConfig
from rl_repr.settings.schedules import Schedule, Scheduled


class DrQV2Config(TwinCriticConfig):
    """The `drqv2` recipe gives the inherited settings the paper's values."""

    target_rate: float = Field(
        0.01, gt=0, le=1, description="The target critic moves at this rate after each update."
    )
    noise: Scheduled[float] = Field(
        0.2, ge=0, description="This is σ, the deviation of the noise on the actor's actions."
    )
    noise_clip: float = Field(0.3, ge=0, description="Updates clip that noise to ± this.")

    @property
    def target_pace(self) -> float:
        return self.target_rate

    def check(self, run: RunConfig) -> None:
        super().check(run)
        noise: object = self.noise
        if isinstance(noise, Schedule) and noise.unit == "updates":
            raise ValueError(
                "agent.noise is also the collectors', who count no updates. Schedule it in steps."
            )
