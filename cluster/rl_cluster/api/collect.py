"""`collect`: recording a dataset."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import Field

from rl_actors.dataset_collector import Behaviour, DatasetCollector
from rl_actors.renderer import prefer_renderer_of
from rl_cluster.api.check import checked_env
from rl_cluster.driver.collection import Collection
from rl_cluster.faults.errors import Fault
from rl_cluster.monitoring.display import Display
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import plan_collection
from rl_cluster.runtimes import open_runtime
from rl_cluster.runtimes.base import Worker
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.datasets.parquet import MANIFEST, Manifest
from rl_repr.errors import ConfigError
from rl_repr.files import write_whole
from rl_repr.recipes.resolution import resolve_env
from rl_repr.remote import local_path
from rl_repr.settings import Flags, Probability
from rl_repr.settings.documents import flatten
from rl_repr.trained.saved_run import SavedRun

# Each begins a game of its own, so even a short dataset can be split by game.
_ENVS = 10


class _Numbers(Flags):
    steps: int = Field(ge=1, le=10**10)
    seed: int = Field(ge=0, le=2**128)
    envs: int = Field(ge=1, le=4096)
    epsilon: Probability


def collect(
    *,
    steps: int,
    out: str | Path,
    env: str | Callable[..., Any] | None = None,
    policy: str | Path | None = None,
    epsilon: float = 0,
    seed: int = 0,
    envs: int = _ENVS,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **placement: Any,
) -> dict[str, Any]:
    """Record play as Parquet, with the true state. The arguments are `rl-repr collect`'s flags.

    Args:
        env: An environment's name, or a function or class that makes one. The default is the
            policy's.
        policy: A run whose policy plays, as in its evaluation. Without one, play is random.
        epsilon: The chance that a random action replaces the policy's.
        settings: Settings under `env`, by dotted or nested key.
        placement: `inline`, `address`, `collectors`, `patience`, `nodes` and `wait`.

    Returns:
        The dataset's `directory`, `env`, `steps`, `games`, `bytes` and `sha256`.
    """
    asked = _Numbers.checked(steps=steps, seed=seed, envs=envs, epsilon=epsilon)
    out, display, behaviour, played = local_path(out), Display(quiet=quiet), None, None
    given = flatten(settings or {}) | ({} if env is None else {"env.id": env})
    if policy is not None:
        run = SavedRun(policy).as_a_player()
        prefer_renderer_of(run.checkpoint)
        config = resolve_env(given, over=run.config.env)
        behaviour = Behaviour(run.config, run.checkpoint.policy_weights(), run.steps, asked.epsilon)
        played = {"recipe": run.config.recipe, "steps": run.steps, "epsilon": asked.epsilon}
        played["weights_sha256"] = run.checkpoint.state["weights_sha256"]
    elif asked.epsilon:
        raise ConfigError("--epsilon mixes random actions into those of --policy, so it needs one.")
    else:
        config = resolve_env(given)
    count = min(asked.envs, asked.steps)
    plan = plan_collection(config, count, Placement.from_flags(**placement, device="cpu"))
    spec = checked_env(config, plan.placement.patience)
    config = config.model_copy(update={"recorded": True})
    # A longer dataset must not repeat a shorter one's games, or pretraining on it would see those.
    seed = draw_seed(stream(asked.seed, "dataset", asked.steps, count))

    with _drafting(out) as folder, open_runtime(plan, display.say) as runtime:

        def spawn(name: str, **options: Any) -> Worker:
            return runtime.spawn(name, DatasetCollector, config, spec, seed, behaviour, **options)

        shares = [len(range(env_id, asked.steps, count)) for env_id in range(count)]
        try:
            parts = Collection(spawn, shares, folder, display).run(len(plan.collector_groups))
        except Fault as fault:
            raise fault.error from fault.error.__cause__
        stored = config.model_dump(mode="json", exclude=set(config.unused()))
        stored |= {"frame_size": config.stored_size} if config.main == "pixels" else {}
        manifest = Manifest(
            env=stored, spec=spec, seed=asked.seed, envs=count, policy=played, parts=parts
        )
        write_whole(folder / MANIFEST, manifest.text().encode(), durable=True)
    return {
        "directory": str(out),
        "env": config.id,
        "steps": asked.steps,
        "games": sum(part.games for part in parts),
        "bytes": sum((out / part.file).stat().st_size for part in parts),
        "sha256": manifest.sha256,
    }


@contextmanager
def _drafting(out: Path) -> Iterator[Path]:
    """Yield a folder that becomes `out` once it is whole, so that no half dataset is ever left."""
    taken = f"{out} exists and is not an empty directory. Choose another --out."
    if out.exists() and (not out.is_dir() or _holds_files(out)):
        raise ConfigError(taken)
    try:
        # Within an empty folder, since that may be a mount point or the current directory.
        home = out if out.exists() else out.parent
        home.mkdir(parents=True, exist_ok=True)
        draft = TemporaryDirectory(prefix=".draft-", dir=home)
    except OSError as error:
        raise ConfigError(f"Cannot create {out}: {error.strerror}.") from error
    with draft:
        yield Path(draft.name)
        out.mkdir(exist_ok=True)
        if _holds_files(out):
            raise ConfigError(taken)
        for file in sorted(Path(draft.name).iterdir(), key=lambda file: file.name == MANIFEST):
            file.rename(out / file.name)


def _holds_files(folder: Path) -> bool:
    """A draft does not count. One that a killed collection left is never read."""
    return any(not file.name.startswith(".draft-") for file in folder.iterdir())
