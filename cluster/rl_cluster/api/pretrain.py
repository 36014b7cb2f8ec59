"""`pretrain`: a run that learns from a dataset, without rewards."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_cluster.api.launch import Run
from rl_cluster.api.train import train
from rl_cluster.driver.callbacks import Callback
from rl_repr.errors import ConfigError
from rl_repr.settings.documents import flatten


def pretrain(
    recipe: str | Path,
    *,
    data: str | Path,
    updates: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    preset: str | None = None,
    seed: int | None = None,
    checkpoint_every: int | None = None,
    settings: Mapping[str, Any] | None = None,
    on_log: Callback | None = None,
    on_checkpoint: Callback | None = None,
    quiet: bool = False,
    **placement: Any,
) -> Run:
    """Train a recipe's encoder on a dataset. The arguments are the flags of `rl-repr pretrain`.

    The result is a run like those of `train`, in which each step is one update. It has no score.

    Args:
        data: A folder that `collect` wrote, or a Minari dataset's folder or id.
        updates: The budget. Only a recipe file that names a dataset can give it instead.

    Raises:
        ConfigError: For bad input or a damaged dataset, before any worker starts.
    """
    if isinstance(updates, int) and updates < 1:
        raise ConfigError(f"--updates cannot be {updates}: it should be 1 or more.")
    return train(
        recipe,
        out=out,
        resume=resume,
        preset=preset,
        seed=seed,
        steps=updates,
        checkpoint_every=checkpoint_every,
        settings=flatten(settings or {}) | {"data.path": str(data)},
        on_log=on_log,
        on_checkpoint=on_checkpoint,
        quiet=quiet,
        **placement,
    )
