"""`train`: from a recipe to a finished run directory."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from rl_cluster.api.preflight import checked_spec
from rl_cluster.driver.lifecycle import Lifecycle
from rl_cluster.driver.provenance import Provenance
from rl_cluster.driver.run_directory import RunDirectory, check_vacant
from rl_cluster.faults.interruption import listening_for_stop
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.monitor import Monitor
from rl_cluster.placement import ray_job
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.runtimes import open_runtime
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes.resolution import resolve
from rl_repr.recipes.shorthand import spelt_out
from rl_repr.user_code import forget_edited_modules


class Run(NamedTuple):
    """A finished run: its directory, and the contents of its `summary.json`."""

    directory: Path
    summary: dict[str, Any]


def train(
    recipe: str | Path,
    *,
    env: str | None = None,
    out: str | Path | None = None,
    preset: str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    frames: int | None = None,
    envs: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    checkpoint_every: int | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **placement: Any,
) -> Run:
    """Train an agent. The arguments are the flags of `rl-repr train`.

    Args:
        settings: What `key=value` sets, by dotted or nested key.
        quiet: Show no progress.
        placement: Such as `inline`, `address`, `collectors`, `shards`, `device` and `threads`.

    Raises:
        ConfigError: For bad input, before any worker starts.
        KeyboardInterrupt, SystemExit: After Ctrl-C or SIGTERM, once a checkpoint is saved.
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
    forget_edited_modules()
    config = resolve(recipe, preset=preset, settings=given | flags, frames=frames)
    path = None if out is None else Path(out).expanduser()
    return start(config, path, Placement.from_flags(**placement), quiet=quiet)


def start(config: RunConfig, path: Path | None, placement: Placement, *, quiet: bool) -> Run:
    """`train`, once its settings are resolved."""
    ray_job.check_job(path or Path("runs"))
    if path is not None:
        check_vacant(path)
    spec = checked_spec(config, placement.patience)
    plan = make_plan(config, spec, placement)
    config.agent.initial_weights(config, spec)  # to refuse a wrong one now

    display, provenance = Display(quiet=quiet), Provenance.of_new_run(config)
    with (
        closing(Monitor(placement)) as monitor,
        open_runtime(plan, display.say) as runtime,
        listening_for_stop(quiet=quiet) as stop,
        closing(RunDirectory.create(config, path)) as directory,
    ):
        Lifecycle(config, spec, plan, runtime, directory, display, stop, provenance).run(
            None, monitor
        )
    return Run(directory.path, directory.summary)
