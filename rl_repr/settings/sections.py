"""The groups of a run's settings that depend on no agent, objective or network."""

from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rl_repr.settings import Limit, Probability, Settings


class ReplayConfig(Settings):
    """What replay holds, and how it is sampled."""

    capacity: int = Field(100_000, ge=1, description="Replay holds this many steps in all.")
    warmup_steps: int = Field(1600, ge=1, description="Updates begin after this many steps.")
    priority_exponent: Probability = Field(
        0.5, description="Priorities are raised to this power. At 0, sampling is uniform."
    )
    beta_start: Probability = Field(0.4, description="The importance exponent β starts here.")
    beta_end: Probability = Field(1, description="After the warm-up, β moves linearly to this.")
    beta_steps: int | None = Field(
        None, ge=1, description="β stops moving at this step. Null means the run's last step."
    )
    saved: bool = Field(True, description="Checkpoints hold replay. If not, a resume refills it.")
    prefetch: int = Field(
        0, ge=0, le=64, description="This many batches are fetched ahead of their updates."
    )

    def unused(self) -> dict[str, str]:
        reason = "sampling is uniform (replay.priority_exponent is 0)"
        of_priorities = ("beta_start", "beta_end", "beta_steps")
        return {} if self.priority_exponent else dict.fromkeys(of_priorities, reason)


class EvalConfig(Settings):
    """Evaluation. None of it affects training."""

    episodes: Annotated[int, Limit(100_000)] = Field(
        100, ge=1, description="An evaluation plays this many whole episodes."
    )
    every: int = Field(
        0,
        ge=0,
        description="The run is evaluated at this interval of steps. At 0, only its end is.",
    )
    envs: int = Field(8, ge=1, le=256, description="This many episodes are played side by side.")


class CheckpointConfig(Settings):
    """Saving. None of it affects training."""

    every: int = Field(
        0, ge=0, description="The run is saved at this interval of steps. At 0, the clock decides."
    )
    keep: int = Field(3, ge=2, description="This many of the newest checkpoints are kept.")


class ResetsConfig(Settings):
    """Periodic resets, which keep a network able to learn (D'Oro et al. 2023)."""

    every: int = Field(
        40_000, ge=1, description="The networks are reset at this interval of updates."
    )
    kept: Probability = Field(
        0.5,
        description="The encoder and any transition or flow model keep this share of their "
        "weights. Every other layer starts afresh.",
    )
    left_out: list[int] = Field(
        [],
        exclude_if=not_,
        description="No reset comes before these updates. Extending a run records here a reset "
        "that its earlier budget had no room for.",
    )

    @field_validator("left_out", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]


class DataConfig(Settings):
    """The dataset that `rl-repr pretrain` learns from. One step of such a run is one update."""

    path: str = Field(min_length=1, description="The dataset lies here, as given to --data.")
    sha256: str = Field(
        "", description="This is the dataset's digest, which a resume checks. It is filled in."
    )
    hold_out: bool = Field(
        True, description="Pretraining leaves out the fifth of the games that probes are scored on."
    )
    buffer_steps: int = Field(
        8192, ge=128, description="This many of the dataset's steps are in memory at a time."
    )

    @field_validator("path", mode="before")
    @classmethod
    def _paths_are_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value


class InitConfig(Settings):
    """Starting from what another run has learnt."""

    run: str = Field(min_length=1, description="The weights come from this run or checkpoint.")
    part: Literal["all", "encoder"] = Field(
        "all", description="All its networks are copied, or only its encoder."
    )
    frozen: bool = Field(False, description="The copied encoder is not trained any further.")

    @field_validator("run", mode="before")
    @classmethod
    def _paths_are_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value
