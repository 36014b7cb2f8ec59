"""Holding a learner to the precision that its run has trained in."""

from typing import Any

from rl_learner import Learner
from rl_repr.compute import hardware
from rl_repr.compute.choices import Device, Precision
from rl_repr.compute.devices import pick_device
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError


class PinnedLearner(Learner):
    """It checks where it starts, since the driver cannot see a cluster's hardware."""

    def __init__(
        self, precision: Precision, config: RunConfig, *args: Any, device: Device, **kwargs: Any
    ) -> None:
        super().__init__(pinned(config, precision, device), *args, device=device, **kwargs)


def pinned(config: RunConfig, precision: Precision, device: Device) -> RunConfig:
    """The settings for a learner on this machine, if it can compute in that precision."""
    found = pick_device(device)
    bf16 = hardware.has_bf16(found)  # on a GPU, TF32 came with it
    if not {"bf16": bf16, "tf32": bf16 and found.type == "cuda"}.get(precision, True):
        raise ConfigError(
            f"The run trains in {precision}, which this {found.type} device lacks. Resume it on "
            "hardware like its own, or go on here with `rl-repr resume --precision fp32`."
        )
    return config.model_copy(update={"precision": precision})
