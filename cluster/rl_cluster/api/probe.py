"""`probe`: what linear read-outs find in a run's frozen encoder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field

from rl_cluster.monitoring.display import Display
from rl_repr.analysis.probes.prober import Prober
from rl_repr.datasets import Dataset, open_dataset
from rl_repr.errors import ConfigError
from rl_repr.recipes.on_a_dataset import dataset_of
from rl_repr.remote import Place, locate
from rl_repr.runs import probes
from rl_repr.runs.checkpoint import CHECKPOINTS
from rl_repr.runs.probes import Probe, Scores
from rl_repr.runs.search import walk
from rl_repr.settings import Flags
from rl_repr.trained.saved_run import SavedRun


class _Sizes(Flags):
    samples: int = Field(ge=100, le=100_000)
    components: int = Field(ge=1, le=4096)


def probe(
    directory: str | Path,
    *,
    data: str | Path | None = None,
    env: Callable[..., Any] | None = None,
    step: int | None = None,
    branch: str | None = None,
    samples: int = 10_000,
    components: int = 512,
    quiet: bool = False,
) -> dict[str, Any]:
    """Fit linear read-outs to a frozen encoder, and keep their scores in the run for `report`.

    Args:
        directory: A run's or a checkpoint's, or a folder of runs, such as a sweep's.
        data: The dataset. The default, for a run that pretrained, is its own.
        env: The function or class that the run trained on, if it cannot be imported.
        step: That of the checkpoint; by default the newest.
        branch: `history` or `instant`, as in `load_encoder`.
        samples: At most this many of the dataset's steps are used.
        components: The read-outs see this many principal components of the features.

    Returns:
        For `encoder`, `untrained` and `pixels`, each read-out's score. For a folder of runs, that
        mapping for each finished run that can be probed, by its directory.
    """
    sizes, display = _Sizes.checked(samples=samples, components=components), Display(quiet=quiet)
    root, probers, results = locate(directory), dict[str, Prober](), dict[str, Any]()
    folders, given = _runs_in(root), None if data is None else open_dataset(data)
    left_out: dict[str, list[Place]] = {}

    def scores_of(folder: Place) -> dict[str, Scores]:
        run = SavedRun(folder, {"env.function": env}, step)  # type: ignore[arg-type]
        if folder != root and step is None and not run.finished:
            raise ConfigError(f"It is unfinished, at step {run.steps:,}.")
        dataset = _dataset_for(run, given, display)
        if dataset.sha256 not in probers:
            dataset.verify()
            probers.clear()  # each holds a sample
            probers[dataset.sha256] = Prober(dataset, **sizes.model_dump())
        _keep(folder, found := probers[dataset.sha256].probe(run, branch), display)
        return found.scores

    if folders == [root]:
        return scores_of(root)
    with display.bar("probe", len(folders), "runs") as bar:
        for done, folder in enumerate(folders, start=1):
            try:
                results[str(folder)] = scores_of(folder)
            except ConfigError as error:
                left_out.setdefault(str(error), []).append(folder)
            bar.show(done)
    if not results:
        raise ConfigError(f"No run in {root} can be probed. {next(iter(left_out))}")
    for reason, runs in left_out.items():
        display.warn(f"{', '.join(map(str, runs))}: left out. {reason}")
    return results


def _runs_in(root: Place) -> list[Place]:
    """Those of one dataset come together, as a sweep names them, to share their baselines."""
    if (root / CHECKPOINTS).is_dir() or not root.is_dir():
        return [root]
    found = [folder for folder, files in walk(root) if {"config.yaml", "summary.json"} <= {*files}]
    return sorted(found, key=lambda folder: (folder.parent.name, folder.parts)) or [root]


def _dataset_for(run: SavedRun, given: Dataset | None, display: Display) -> Dataset:
    own = run.config.data
    if given is None and own is None:
        raise ConfigError(
            f"{run.directory} has no dataset of its own. Name one with --data; `rl-repr collect` "
            "records it."
        )
    dataset = dataset_of(run.config) if given is None else given
    if own and own.sha256 == dataset.sha256 and not own.hold_out:
        display.warn(f"{run.directory} pretrained on the games that it is scored on.")
    return dataset


def _keep(folder: Place, found: Probe, display: Display) -> None:
    if not (folder / CHECKPOINTS).is_dir():  # a lone checkpoint, which no report reads
        return
    try:
        if not isinstance(folder, Path):
            raise ConfigError("Only a run itself writes to its place in an object store.")
        probes.save(folder, found)
    except ConfigError as error:
        display.warn(f"The scores are not kept for a report. {error}")
