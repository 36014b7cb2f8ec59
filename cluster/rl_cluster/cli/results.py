"""The commands for what runs leave behind: `report`, `plot` and `export`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import rl_cluster
from rl_cluster.api.reporting import describe_standings
from rl_cluster.api.showing import Kind
from rl_cluster.cli.options import Json, RunPath, count

app = typer.Typer()


@app.command()
def report(
    directories: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Runs, or directories that hold runs.")
    ],
    out: Annotated[Path, typer.Option(help="A folder for the page and the tables.")] = Path(
        "report"
    ),
    as_json: Json = False,
) -> None:
    """Tabulate and chart runs beside the published scores."""
    found = rl_cluster.report(*directories, out=out)
    if as_json:
        print(json.dumps(found))
    else:
        for line in describe_standings(found["standings"]):
            print(line)
        print(f"Open {found['page']}. Its tables lie beside it as Markdown, LaTeX and CSV.")


@app.command()
def plot(
    directory: RunPath,
    out: Annotated[
        Path | None, typer.Option(help="A .png, .pdf or .svg file [default: in the run's folder].")
    ] = None,
    kind: Annotated[Kind | None, typer.Option(help="[default: flow, if there is one]")] = None,
    steps: Annotated[int, count("Decisions to play.")] = 1000,
    seed: Annotated[int | None, count("Seeds the games [default: the run's].")] = None,
    as_json: Json = False,
) -> None:
    """Draw PSRL's flow fields, or a t-SNE of a trajectory's encodings."""
    with redirect_stdout(sys.stderr):  # environments may print
        drawn = rl_cluster.plot(directory, out=out, kind=kind, steps=steps, seed=seed)
    print(json.dumps(drawn) if as_json else f"Wrote {drawn['file']}")


@app.command()
def export(
    directory: RunPath,
    out: Annotated[
        Path | None, typer.Option(help="An .onnx file [default: in the run's folder].")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a run's policy as ONNX."""
    with redirect_stdout(sys.stderr):
        graph = rl_cluster.export(directory, out=out)
    if as_json:
        print(json.dumps(graph))
        return
    print(f"Wrote {graph['file']}; onnxruntime took the policy's {graph['checked']} actions.")
    for side in ("inputs", "outputs"):
        ports = (f"{name} [{', '.join(map(str, shape))}]" for name, shape in graph[side].items())
        print(f"{side.title()}: {', '.join(ports)}")
