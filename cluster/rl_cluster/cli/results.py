"""The commands that read finished runs: `report`, `plot` and `export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import rl_cluster
from rl_cluster.cli import options
from rl_cluster.cli.command import Result


def report(
    directories: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Compare the runs in these directories.")
    ],
    out: Annotated[Path, typer.Option(help="Write the page and its tables here.")] = Path("report"),
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also chart these metrics, such as loss/rl or 'loss/*'."),
    ] = None,
    smooth: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Average training curves over this share of the budget. The default is 0.025.",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="INCHES", help="Draw charts this large: column, page, a width, or as in 3.25x2."
        ),
    ] = None,
    references: Annotated[
        Path | None,
        typer.Option(
            help="Normalise your environments' scores by this CSV of env,random,reference."
        ),
    ] = None,
    random_play: Annotated[
        bool,
        typer.Option(
            "--random-play", help="Measure the random scores that your environments lack."
        ),
    ] = False,
) -> Result:
    """Tabulate and chart runs beside the published scores."""
    from rl_cluster.api.report import describe_standings

    found = rl_cluster.report(
        *directories,
        out=out,
        metrics=metric or (),
        smooth=smooth,
        size=size,
        references=references,
        random_play=random_play,
    )
    where = f"Open {found['page']}. Its tables lie beside it as Markdown, LaTeX and CSV."
    return Result(found, [*describe_standings(found["standings"]), where])


def plot(
    directories: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Draw this run, or with --data several runs."),
    ],
    data: Annotated[
        str | None, typer.Option(help="Draw a t-SNE of this dataset's steps for each run.")
    ] = None,
    colour: Annotated[
        str | None,
        typer.Option(
            "--colour",
            "--color",
            metavar="READ-OUT",
            help="Colour those steps by this read-out of probe. The default is a position.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write this .png, .pdf or .svg file. The default is one in the run."),
    ] = None,
    kind: Annotated[
        Literal["flow", "imagination", "tsne"] | None,
        typer.Option(help="Choose what to draw. The default is the first that the run has."),
    ] = None,
    steps: Annotated[int, options.count("Draw from N steps.")] = 1000,
    seed: options.EpisodeSeed = None,
) -> Result:
    """Draw PSRL's flow fields, what a world model imagines, or a t-SNE of encodings."""
    drawn = rl_cluster.plot(
        *directories, data=data, colour=colour, out=out, kind=kind, steps=steps, seed=seed
    )
    return Result(drawn, [f"Wrote {drawn[key]}" for key in ("file", "video") if key in drawn])


def export(
    directory: options.RunPath,
    out: Annotated[
        Path | None, typer.Option(help="Write this .onnx file. The default is one in the run.")
    ] = None,
) -> Result:
    """Write a run's policy as ONNX."""
    graph = rl_cluster.export(directory, out=out)
    lines = [f"Wrote {graph['file']}; onnxruntime took the policy's {graph['checked']} actions."]
    for side in ("inputs", "outputs"):
        ports = (f"{name} [{', '.join(map(str, shape))}]" for name, shape in graph[side].items())
        lines.append(f"{side.title()}: {', '.join(ports)}")
    return Result(graph, lines)
