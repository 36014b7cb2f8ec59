"""The commands that study an encoder without RL: `collect`, `pretrain` and `probe`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import rl_cluster
from rl_cluster.cli import options
from rl_cluster.cli.command import Result
from rl_cluster.cli.one_run import finished
from rl_cluster.cli.options import count
from rl_cluster.runtimes import head_start
from rl_repr.runs.metrics import printable
from rl_repr.settings import documents

COLLECTORS_FLAGS = ("collectors", "inline", "address", "patience", "nodes", "wait")

_DATA_HELP = "a folder that collect wrote, or a Minari dataset's folder or id"


def collect(
    steps: Annotated[int, count("Record N agent steps, summed over all environments.")],
    out: Annotated[Path, typer.Option(help="Write the dataset to this new directory.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Change settings under env."),
    ] = None,
    env: Annotated[
        str | None, typer.Option(help="Play this environment. The default is the policy's.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="RUN", help="Let this run play, instead of chance.")
    ] = None,
    epsilon: Annotated[
        float, typer.Option(help="Replace this share of the policy's actions with random ones.")
    ] = 0,
    seed: Annotated[int, count("Seed the games and the actions.")] = 0,
    envs: Annotated[int, count("Share the steps among N copies of the environment.")] = 10,
    **placement: Any,
) -> Result:
    """Record random play or a run's policy as a dataset, with the true state."""
    with head_start(placement):
        made = rl_cluster.collect(
            env=env,
            steps=steps,
            out=out,
            policy=policy,
            epsilon=epsilon,
            seed=seed,
            envs=envs,
            settings=documents.parse_overrides(settings or []),
            **placement,
        )
    size = f"{made['steps']:,} steps of {made['games']:,} games, {made['bytes'] / 1e6:,.1f} MB"
    return Result(made, [f"Dataset: {made['directory']} ({size})"])


def pretrain(
    recipe: options.Recipe,
    data: Annotated[str, typer.Option(help=f"Learn from this dataset: {_DATA_HELP}.")],
    settings: options.Overrides = None,
    updates: options.Updates = None,
    out: options.RunOut = None,
    resume: options.Resume = False,
    preset: options.Preset = None,
    seed: options.Seed = None,
    checkpoint_every: Annotated[
        int | None, count("Save a checkpoint every N updates. The default is to save by time.")
    ] = None,
    **placement: Any,
) -> Result:
    """Train an encoder on a dataset, with a recipe's objectives and no rewards."""
    with head_start(placement):
        run = rl_cluster.pretrain(
            recipe,
            data=data,
            updates=updates,
            out=out,
            resume=resume,
            preset=preset,
            seed=seed,
            checkpoint_every=checkpoint_every,
            settings=documents.parse_overrides(settings or []),
            **placement,
        )
    return finished(*run)


def probe(
    directory: Annotated[
        str, typer.Argument(help="Probe this run or checkpoint, or every run in this folder.")
    ],
    data: Annotated[
        str | None,
        typer.Option(help=f"Use this dataset: {_DATA_HELP}. The default is a pretraining's own."),
    ] = None,
    step: Annotated[int | None, count("Use the checkpoint of step N, not the newest.")] = None,
    branch: Annotated[
        str | None, typer.Option(help="Probe TempAl's history or instant encoder.")
    ] = None,
    samples: Annotated[int, count("Use at most N of the dataset's steps.")] = 10_000,
    components: Annotated[int, count("Read from N principal components.")] = 512,
) -> Result:
    """Fit linear read-outs to a frozen encoder, an untrained one and raw pixels."""
    found = rl_cluster.probe(
        directory, data=data, step=step, branch=branch, samples=samples, components=components
    )
    if "encoder" in found and "pixels" in found:
        return Result(found, _table(found, list(found["encoder"])))
    lines = []
    for run, scores in found.items():
        lines += [
            printable(run),
            *_table(scores, [x for x in scores["encoder"] if "/" not in x]),
            "",
        ]
    return Result(found, [*lines, f"Compare them over seeds with: rl-repr report {directory}"])


def _table(scores: dict[str, Any], read_outs: list[str]) -> list[str]:
    """A group's mean comes before its members, which are indented."""
    names = [("  " if "/" in name else "") + printable(name) for name in read_outs]
    width = max(map(len, ["Read-out", *names]))
    lines = ["Read-out".ljust(width) + "".join(f"{source.title():>11}" for source in scores)]
    for name, key in zip(names, read_outs, strict=True):
        lines.append(name.ljust(width) + "".join(f"{x[key]:>11.3f}" for x in scores.values()))
    return lines
