"""`report`: finding runs, and keeping a folder of tables and charts current."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_cluster.monitoring.display import Display
from rl_repr.digits import score_text
from rl_repr.errors import ConfigError
from rl_repr.files import despite_readers, replacing
from rl_repr.remote import Place, local_path, locate
from rl_repr.runs.search import walk

if TYPE_CHECKING:
    from rl_repr.envs import EnvConfig

_MOST_LINES = 10
_RANDOM_GAMES = 100


def report(
    *directories: str | Path,
    out: str | Path = "report",
    metrics: str | Sequence[str] = (),
    smooth: float | None = None,
    size: str | float | Sequence[float] | None = None,
    references: str | Path | Mapping[str, Mapping[str, float]] | None = None,
    random_play: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Write the tables and charts of all runs in or under `directories`.

    Args:
        out: A folder. An earlier report there is replaced, and nothing else is.
        metrics: Logged metrics to chart besides the score, by name or by a pattern like `loss/*`.
        smooth: The share of the budget that each point of a training curve averages over, from 0
            to 1. The default is 0.025.
        size: `column`, `page`, the charts' width in inches, or a width and the curves' height.
        references: The `random` and `reference` scores of your own environments, as a CSV, YAML
            or JSON file or as a mapping by environment.
        random_play: Measure the random score of each of your environments that lacks one.

    Returns:
        `groups`, one for each recipe, environment and settings; `aggregates`; `probes`, by
        dataset and method; each Atari run's
        place among published ones, as `standings`; the `versions` of code that are kept apart; the
        runs that were `set_apart`; the `references` in use; the names of all logged `metrics`; any
        `warnings`; and the path of the `page`.
    """
    from rl_repr.analysis.report import INDEX, PAGE, Report  # matplotlib is slow to import
    from rl_repr.analysis.report.look import Look
    from rl_repr.analysis.report.references import read_references

    out, display = local_path(out), Display(quiet=quiet)
    lists = [metrics] if isinstance(metrics, str) else metrics
    found = Report(
        _with_progress(_runs_under(directories), display),
        charted=[name.strip() for names in lists for name in names.split(",") if name.strip()],
        references=None if references is None else read_references(references),
        play=partial(_play_at_random, display=display) if random_play else None,
        look=Look.parse(smooth, size),
    )
    display.say(found.overview)
    for directory, reason in found.set_apart:
        display.warn(f"{directory} is set apart. {reason}")
    for version in found.versions:
        count = len(version.directories)
        display.warn(f"{count} run(s) are pooled apart, as {version.name!r}. {version.reason}")
    for warning in found.warnings:
        display.warn(warning)
    files = found.files()
    earlier = _files_of_report(out / INDEX)
    if taken := [name for name in files if name not in earlier and (out / name).exists()]:
        raise ConfigError(f"{out / taken[0]} exists, and is no report's. Choose another --out.")
    for name, data in files.items():
        with replacing(out / name) as draft:
            draft.write_bytes(data)
    for stale in earlier - files.keys():
        despite_readers((out / stale).unlink)
    return found.as_json() | {"page": str(out / PAGE)}


def describe_standings(standings: list[dict[str, Any]]) -> Iterator[str]:
    """A line for each run that can be placed among published ones, or one for many."""
    placed = [one for one in standings if one["percentile"] is not None]
    if len(placed) > _MOST_LINES:
        low = sum(one["percentile"] < 5 for one in placed)
        yield f"{low:,} of {len(placed):,} Atari-100k runs lie below 95% of the published runs."
        return
    for one in placed:
        spread = one["spread"]
        yield (
            f"{one['directory']}: {score_text(one['score'])} on {one['env']} is at percentile "
            f"{one['percentile']:g} of {spread['runs']} published {one['among']} runs, nine tenths "
            f"of which lie from {score_text(spread['p5'])} to {score_text(spread['p95'])}."
            + "".join(f" {note}" for note in one["notes"])
        )


def _play_at_random(task: str, protocol: "EnvConfig", display: Display) -> list[float]:
    from rl_repr.analysis.random_play import random_scores

    display.say(f"Measuring random play on {task}.")
    scores = []
    try:
        with display.bar("random", _RANDOM_GAMES, "episodes") as bar:
            for score in random_scores(protocol, _RANDOM_GAMES):
                scores.append(score)
                bar.show(len(scores))
    except ConfigError as error:
        raise ConfigError(
            f"Random play cannot be measured on {task}; you can give its score in --references. "
            f"{error}"
        ) from error
    return scores


def _with_progress(runs: list[Place], display: Display) -> Iterator[Place]:
    with display.bar("read", len(runs), "runs") as bar:
        for done, run in enumerate(runs, start=1):
            yield run
            bar.show(done)


def _runs_under(directories: tuple[str | Path, ...]) -> list[Place]:
    if not directories or "" in directories:
        raise ConfigError("Name a run's directory, or one that holds runs.")
    runs: dict[Place, Place] = {}
    for root in map(locate, directories):
        if not root.is_dir():
            raise ConfigError(f"{root} is not a directory. Name a run's, or one that holds runs.")
        if not (found := [folder for folder, files in walk(root) if _is_run(files)]):
            raise ConfigError(f"{root} holds no run. A run has a config.yaml and a summary.json.")
        for folder in sorted(found, key=lambda one: one.parts):
            runs.setdefault(folder.resolve(), folder)
    return list(runs.values())


def _is_run(files: list[str]) -> bool:
    """A run that has lost one of its files is still one, to be listed as set apart."""
    signs = {"config.yaml", "summary.json", "metrics.jsonl", ".lock"}
    return len(signs.intersection(files)) > 1


def _files_of_report(index: Path) -> set[str]:
    """Those that an earlier report wrote beside `index`, and that are still there."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads(index.read_bytes())
        if index.name in listed["files"] and "set_apart" in listed:
            return {file.name for file in index.parent.iterdir() if file.name in listed["files"]}
    return set()
