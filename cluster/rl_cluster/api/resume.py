"""`resume`: going on with a run from its newest undamaged checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from rl_cluster.api.launch import Run, launch
from rl_cluster.api.resolve import ResumedRun
from rl_cluster.driver.callbacks import Callback, Callbacks
from rl_cluster.placement.flags import Placement
from rl_repr.compute.choices import Precision
from rl_repr.datasets import open_dataset
from rl_repr.errors import ConfigError
from rl_repr.remote import locate
from rl_repr.runs.summary import read_summary


def resume(
    directory: str | Path,
    *,
    env: Callable[..., Any] | None = None,
    steps: int | None = None,
    updates: int | None = None,
    data: str | Path | None = None,
    precision: Precision | None = None,
    new_renderer: bool = False,
    allow_changed_code: bool = False,
    on_log: Callback | None = None,
    on_evaluation: Callback | None = None,
    on_checkpoint: Callback | None = None,
    quiet: bool = False,
    **placement: Any,
) -> Run:
    """Go on with a run, on any placement. The arguments are the flags of `rl-repr resume`.

    Args:
        env: The function or class that the run trained on, if it cannot be imported.
        steps: A new budget, for the whole run.
        updates: The same, for a run that pretrains.
        data: Where such a run's dataset is now, if it has moved.
        precision: In place of the one that the run has trained in; `auto` chooses anew.
        new_renderer: Choose DMControl's renderer anew, in place of the one that the run has used.
        allow_changed_code: Go on although the user's modules have changed, and mark the run.
        on_log, on_evaluation, on_checkpoint: As in `train`. A run does not store them.

    Raises:
        ConfigError: For bad input, before any worker starts.
    """
    if precision not in (None, *get_args(Precision)):
        raise ConfigError(f"--precision must be one of {', '.join(get_args(Precision))}.")
    path = locate(directory)
    if updates is not None:
        summary = read_summary(path)
        if steps is not None or (summary and not summary.dataset):
            raise ConfigError("--updates is the budget of a run that pretrains. Use --steps alone.")
        steps = updates
    moved = None if data is None else str(open_dataset(data).path)
    request = ResumedRun(path, steps, precision, new_renderer, allow_changed_code, env, moved)
    callbacks = Callbacks(on_log=on_log, on_evaluation=on_evaluation, on_checkpoint=on_checkpoint)
    return launch(request, Placement.from_flags(**placement), callbacks, quiet=quiet)
