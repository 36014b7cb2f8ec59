"""The commands for many runs: `sweep`, `status` and `stop`."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import rl_cluster
from rl_cluster.cli import options
from rl_cluster.cli.command import Result
from rl_repr.digits import score_text
from rl_repr.errors import ConfigError
from rl_repr.settings import documents

# The columns of `status`, each with its alignment.
_COLUMNS = dict.fromkeys(["Id", "Status", "Recipe", "Env"], "<")
_COLUMNS |= dict.fromkeys(["Seed", "Steps", "Steps/s", "Score", "Restarts", "Heartbeat"], ">")
_COLUMNS |= dict.fromkeys(["Host", "Directory"], "<")


def sweep(
    source: Annotated[
        str,
        typer.Argument(
            metavar="RECIPES|FILE",
            help="Run these recipes, such as psrl,spr, a paper's table such as psrl-table1, or a "
            "sweep file.",
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help="Change settings. agent.n_step=1,10 tries both values."
        ),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(help="Train on these, such as Pong,Breakout, or a suite such as atari100k."),
    ] = None,
    data: Annotated[
        list[str] | None, typer.Option(help="Pretrain on these datasets, instead of training.")
    ] = None,
    seeds: Annotated[
        str | None,
        typer.Option(help="Give a count such as 10, a range 3-5 or a list 0,7. The default is 1."),
    ] = None,
    preset: options.Preset = None,
    steps: options.Steps = None,
    frames: options.Frames = None,
    updates: options.Updates = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Write to this directory, or s3:// or gs:// URL. The default is one in runs/.",
        ),
    ] = None,
    parallel: Annotated[
        int | None, options.count("Train at most N runs at a time. The default is as many as fit.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs.")] = False,
    allow_changed_code: options.AllowChangedCode = False,
    **placement: Any,
) -> Result:
    """Train a grid of recipes, environments and seeds. Repeat the command to continue it."""
    given = documents.parse_overrides(settings or [])
    runs = rl_cluster.sweep(
        source,
        env=",".join(env) if env else None,
        data=",".join(data) if data else None,
        seeds=seeds,
        preset=preset,
        steps=steps,
        frames=frames,
        updates=updates,
        settings={key: _axis(key, value) for key, value in given.items()},
        out=out,
        parallel=parallel,
        dry_run=dry_run,
        allow_changed_code=allow_changed_code,
        **placement,
    )
    totals = Counter(run["status"] for run in runs)
    lines = [f"{run['status']:<11}{_number(run['score']):>10}  {run['directory']}" for run in runs]
    lines.append(", ".join(f"{number:,} {status}" for status, number in totals.items()))
    return Result(runs, lines, failed=not dry_run and totals["finished"] < len(runs))


def _axis(key: str, value: Any) -> Any:
    """Split a value at its commas, unless it is a name or a path, which may hold commas."""
    if key == "name" or not isinstance(value, str) or "," not in value:
        return value
    if "/" in value and Path(value).expanduser().exists():
        return value
    if re.search(r"\d,0\d", value):
        raise ConfigError(f"In {key}={value} a comma separates values. Write 10_000 for 10,000.")
    return documents.parse(f"[{value}]", f"The value of {key}")


def status(
    directories: Annotated[
        list[str] | None,
        typer.Argument(
            help="List the runs in these. The default is those in Redis, else in runs/."
        ),
    ] = None,
    redis: options.Redis = None,
) -> Result:
    """List runs with their progress, rate and score."""
    runs = rl_cluster.status(*directories or [], redis=redis)
    return Result(runs, _table(runs))


def stop(
    runs: Annotated[
        list[str], typer.Argument(help="Stop the runs with these ids, or in these directories.")
    ],
    redis: options.Redis = None,
) -> Result:
    """Stop runs or sweeps, and wait for their checkpoints."""
    ended = rl_cluster.stop(*runs, redis=redis)
    failed = any(run["status"] in ("lost", "failed") for run in ended)
    return Result(ended, _table(ended), failed)


def _table(runs: list[dict[str, Any]]) -> list[str]:
    if not runs:
        return ["No runs."]
    rows = [list(_COLUMNS), *map(_row, runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(_COLUMNS.values(), widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def _row(run: dict[str, Any]) -> list[str]:
    age = run["heartbeat_age"] if run["status"] in ("running", "lost") else None
    cells = [run[key] for key in ("id", "status", "recipe", "env", "seed")]
    cells += [None if run["steps"] is None else f"{run['steps']:,}/{run['budget']:,}"]
    cells += [_number(run["steps_per_second"]), _number(run["score"]), run["restarts"]]
    cells += [None if age is None else f"{age:,.0f} s", run["host"], run["directory"]]
    return ["-" if cell is None else _printable(str(cell)) for cell in cells]


def _number(value: float | None) -> str:
    return "-" if value is None else score_text(value)


def _printable(text: str) -> str:
    """Hide control characters, since other users' names must not steer this user's terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
