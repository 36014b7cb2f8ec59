"""The settings under `tempal`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rl_repr.config import RunConfig
from rl_repr.settings import Limit, Settings

_PRETRAINING = ("random_steps", "pretraining_updates")
_ALIGNMENT = ("window", "shift", "temperature", "pairs", "learning_rate", "rollouts")


class TempAlConfig(Settings):
    """The defaults are those of the paper's Table I."""

    branches: Literal["ensemble", "history", "instant"] = Field(
        "ensemble",
        description="Which branches the policy has, as in the paper's ablations. With instant "
        "alone, the agent is plain PPO.",
    )
    embedding_size: int = Field(32, ge=1, le=1024, description="The size of a frame's embedding.")
    whole_image: bool = Field(
        True, description="TempAl's encoder pads frames, as encoder.whole_image does."
    )
    history_length: int = Field(
        16,
        ge=1,
        le=256,
        description="The number of frames N in the history, including the current one.",
    )
    history_channels: int = Field(
        4,
        ge=1,
        le=256,
        description="The number of output channels of the 1D convolution over the history.",
    )
    history_hidden_size: int | None = Field(
        None,
        ge=1,
        le=8192,
        description="The width of the history branch's hidden layer. With null, it is 128 in the "
        "ensemble and 512 for history alone.",
    )

    window: Annotated[int, Limit(10_000)] = Field(
        4,
        ge=1,
        description="The two frames of a positive pair are at most this many steps apart (L).",
    )
    shift: int = Field(
        4,
        ge=0,
        le=32,
        description="Each frame of a pair is shifted at random by up to this many pixels.",
    )
    temperature: float = Field(0.1, gt=0, description="The temperature τ of the contrastive loss.")
    pairs: int = Field(
        2048,
        ge=2,
        le=8192,
        description="The number of positive pairs in one update of the encoder.",
    )
    learning_rate: float = Field(
        2e-4, gt=0, description="The learning rate of the encoder's Adam optimiser."
    )
    rollouts: int = Field(
        5,
        ge=1,
        le=1000,
        description="The encoder's batches are drawn from this many consecutive rollouts.",
    )

    random_steps: int = Field(
        100_000,
        ge=0,
        description="The number of random steps collected for pretraining, in whole rollouts.",
    )
    pretraining_updates: Annotated[int, Limit(10_000_000)] = Field(
        2500,
        ge=0,
        description="The number of encoder updates on the random steps, before PPO starts.",
    )
    updates_per_rollout: Annotated[int, Limit(10_000)] = Field(
        1, ge=1, description="The number of encoder updates before PPO trains on each rollout."
    )
    encoder_from: str | None = Field(
        None,
        min_length=1,
        description="The directory of a run whose encoder is reused instead of pretraining one.",
    )
    frozen: bool = Field(
        False, description="The pretrained or reused encoder is not trained any further."
    )

    @property
    def enabled(self) -> bool:
        return self.branches != "instant"

    @property
    def pretrains(self) -> bool:
        return self.encoder_from is None and self.pretraining_updates > 0

    @property
    def chance_loss(self) -> float:
        """The alignment loss of an encoder that cannot tell frames apart."""
        return 2 * math.log(2 * self.pairs - 1)

    @property
    def hidden_size(self) -> int:
        return self.history_hidden_size or (512 if self.branches == "history" else 128)

    def unused(self) -> dict[str, str]:
        if not self.enabled:
            names = type(self).model_fields.keys() - {"branches"}
            return dict.fromkeys(names, "tempal.branches is instant")
        idle: dict[str, str] = {}
        if self.encoder_from is not None:
            idle |= dict.fromkeys(_PRETRAINING, "tempal.encoder_from replaces pretraining")
        if self.frozen:
            untrained = () if self.pretrains else _ALIGNMENT
            idle |= dict.fromkeys(("updates_per_rollout", *untrained), "tempal.frozen is true")
        return idle

    def plateau_warning(self, metrics: Mapping[str, float]) -> str | None:
        """The loss starts on a plateau, and an encoder still on it gives a useless history."""
        if (loss := metrics["pretraining/loss"]) <= 0.99 * self.chance_loss:
            return None
        return (
            f"Pretraining ended with a loss of {loss:.2f}, and guessing gives "
            f"{self.chance_loss:.2f}, so the history says little yet. Raise "
            "tempal.pretraining_updates or tempal.pairs."
        )

    @field_validator("encoder_from", mode="before")
    @classmethod
    def _paths_are_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value


def history_settings(run: RunConfig) -> TempAlConfig | None:
    """The run's `tempal` settings, or None if its policy has no history branch."""
    tempal = getattr(run, "tempal", None)
    if tempal is None or not tempal.enabled:
        return None
    if run.init is None:
        return tempal
    # The encoder of another run replaces pretraining.
    frozen = tempal.frozen or run.init.frozen
    return tempal.model_copy(update=dict.fromkeys(_PRETRAINING, 0) | {"frozen": frozen})
