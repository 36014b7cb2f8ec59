"""`train`: from a recipe to a finished run directory."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rl_cluster.api.launch import Run, launch
from rl_cluster.api.resolve import NewRun
from rl_cluster.driver.callbacks import Callback, Callbacks
from rl_cluster.placement.flags import Placement
from rl_repr.errors import ConfigError
from rl_repr.recipes.shorthand import spelt_out
from rl_repr.remote import locate


def train(
    recipe: str | Path,
    *,
    env: str | Callable[..., Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    preset: str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    frames: int | None = None,
    envs: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    checkpoint_every: int | None = None,
    settings: Mapping[str, Any] | None = None,
    on_log: Callback | None = None,
    on_evaluation: Callback | None = None,
    on_checkpoint: Callback | None = None,
    quiet: bool = False,
    **placement: Any,
) -> Run:
    """Train an agent. The arguments are the flags of `rl-repr train`.

    Args:
        env: An environment's name, or a function or class that makes one.
        out: A directory, or an `s3://` or `gs://` URL.
        resume: Continue `out` if it holds this run, and otherwise start it.
        settings: What `key=value` sets, by dotted or nested key.
        on_log, on_evaluation, on_checkpoint: Functions that are called with an `Event`. An error
            in one is raised again once a checkpoint is saved.
        quiet: Show no progress.
        placement: Such as `inline`, `address`, `collectors`, `shards`, `device` and `threads`.

    Raises:
        ConfigError: For bad input, before any worker starts.
        KeyboardInterrupt, SystemExit: After a signal to stop, once a checkpoint is saved.
    """
    given = spelt_out(settings or {})
    flags = {"env.id": env, "seed": seed, "steps": steps, "envs": envs}
    flags |= {
        "eval.every": eval_every,
        "eval.episodes": eval_episodes,
        "checkpoint.every": checkpoint_every,
    }
    flags = {key: value for key, value in flags.items() if value is not None}
    if twice := flags.keys() & given.keys():
        raise ConfigError(f"{min(twice)} is given twice, by its flag and as a setting. Keep one.")
    if resume and out is None:
        raise ConfigError("--resume continues the run in --out, so it needs that flag too.")
    path = None if out is None else locate(out)
    request = NewRun(recipe, path, preset, given | flags, frames, resume)
    callbacks = Callbacks(on_log=on_log, on_evaluation=on_evaluation, on_checkpoint=on_checkpoint)
    return launch(request, Placement.from_flags(**placement), callbacks, quiet=quiet)
