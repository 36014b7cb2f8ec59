"""The commands for many runs: `sweep`, `status` and `stop`."""

import json
import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

import rl_cluster
from rl_cluster.cli.options import (
    AllowChangedCode,
    Frames,
    Json,
    Preset,
    Redis,
    Steps,
    count,
    with_placement,
)
from rl_repr.digits import score_text
from rl_repr.errors import ConfigError
from rl_repr.settings import documents

app = typer.Typer()


@app.command()
@with_placement
def sweep(
    source: Annotated[
        str,
        typer.Argument(metavar="RECIPES|FILE", help="Such as psrl,spr or psrl-table1, or a file."),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings; agent.n_step=1,10 is an axis."),
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(help="Such as Pong,Breakout; or atari100k, atari49, dmc6.")
    ] = None,
    seeds: Annotated[
        str | None,
        typer.Option(help="A count such as 10, a range 3-5, or a list 0,7 [default: 1]."),
    ] = None,
    preset: Preset = None,
    steps: Steps = None,
    frames: Frames = None,
    out: Annotated[Path | None, typer.Option(help="Its directory [default: in runs/].")] = None,
    parallel: Annotated[int | None, count("The most runs at a time [default: what fits].")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the work.")] = False,
    allow_changed_code: AllowChangedCode = False,
    as_json: Json = False,
    **placement: Any,
) -> None:
    """Run recipes × environments × settings × seeds. Run it again to go on."""
    given = {key: _axis(key, x) for key, x in documents.parse_overrides(settings or []).items()}
    with redirect_stdout(sys.stderr):
        results = rl_cluster.sweep(
            source,
            env=",".join(env) if env else None,
            seeds=seeds,
            preset=preset,
            steps=steps,
            frames=frames,
            settings=given,
            out=out,
            parallel=parallel,
            dry_run=dry_run,
            allow_changed_code=allow_changed_code,
            **placement,
        )
    totals = Counter(result["status"] for result in results)
    if as_json:
        print(json.dumps(results))
    else:
        for result in results:
            print(f"{result['status']:<11}{_number(result['score']):>10}  {result['directory']}")
        print(", ".join(f"{number:,} {status}" for status, number in totals.items()))
    if not dry_run and totals["finished"] < len(results):
        sys.exit(1)


def _axis(key: str, value: Any) -> Any:
    """Commas make a list, except in a path that exists: a sweep's own directories have them."""
    if (
        not isinstance(value, str)
        or "," not in value
        or ("/" in value and Path(value).expanduser().exists())
    ):
        return value
    if re.search(r"\d,0\d", value):
        raise ConfigError(f"In {key}={value} a comma separates values. Write 10_000 for 10,000.")
    return documents.parse(f"[{value}]", f"The value of {key}")


@app.command()
def status(
    directories: Annotated[
        list[Path] | None,
        typer.Argument(help="Runs, or directories of them [default: Redis, else runs/]."),
    ] = None,
    redis: Redis = None,
    as_json: Json = False,
) -> None:
    """List runs, with their progress, rate, score and heartbeat."""
    _print_runs(rl_cluster.status(*directories or [], redis=redis), as_json=as_json)


@app.command()
def stop(
    runs: Annotated[list[str], typer.Argument(help="Runs' ids, or directories of runs or sweeps.")],
    redis: Redis = None,
    as_json: Json = False,
) -> None:
    """End runs with a checkpoint, and wait until they have."""
    stopped = rl_cluster.stop(*runs, redis=redis)
    _print_runs(stopped, as_json=as_json)
    if any(run["status"] in ("lost", "failed") for run in stopped):
        sys.exit(1)


def _print_runs(runs: list[dict[str, Any]], *, as_json: bool) -> None:
    if as_json or not runs:
        print(json.dumps(runs) if as_json else "No runs.")
        return
    numbers = ("Seed", "Steps", "Steps/s", "Score", "Restarts", "Heartbeat")
    columns = [Column(heading, justify="right") for heading in numbers]
    table = Table("Id", "Status", "Recipe", "Env", *columns, "Host", "Directory", box=None)
    for run in runs:
        age = run["heartbeat_age"] if run["status"] in ("running", "lost") else None
        cells = [run[key] for key in ("id", "status", "recipe", "env", "seed")]
        cells += [f"{run['steps']:,}/{run['budget']:,}", _number(run["steps_per_second"])]
        cells += [_number(run["score"]), run["restarts"], "-" if age is None else f"{age:,.0f} s"]
        table.add_row(*(_printable(str(cell)) for cell in [*cells, run["host"], run["directory"]]))
    # Wider than any terminal, which wraps a long path where Rich would cut it.
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    with console.capture() as text:
        console.print(table)
    print("\n".join(line.rstrip() for line in text.get().splitlines()))


def _number(value: float | None) -> str:
    return "-" if value is None else score_text(value)


def _printable(text: str) -> str:
    """Names come from other users, and must not steer this one's terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
