"""The arguments and options that several commands share."""

from typing import Annotated, Any

import typer

from rl_cluster.placement.flags import Placement
from rl_repr.settings.spelling import whole_number


def _whole_number(text: str | int) -> int:
    try:
        return whole_number(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r}: {error}.") from None


def count(help_text: str | None) -> Any:
    """Return an option that reads whole numbers as settings do, so `1e5` and `100k` work."""
    return typer.Option(parser=_whole_number, metavar="N", help=help_text)


def placement_option(name: str) -> Any:
    """Return the annotation by which Typer offers one field of `Placement` as an option."""
    field = Placement.model_fields[name]
    if field.annotation in (int, int | None):
        return Annotated[field.annotation, count(field.description)]
    metavar = "SECONDS" if field.annotation in (float, float | None) else None
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=field.description)
    return Annotated[field.annotation, option]


Recipe = Annotated[str, typer.Argument(help="Use the recipe of this name, or this YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Change settings, as in agent.batch_size=16."),
]
RunPath = Annotated[str, typer.Argument(help="Use the run in this directory, or at this URL.")]
Preset = Annotated[
    str | None,
    typer.Option(help="Use the paper, scale, cpu or smoke preset. The default is paper."),
]
Steps = Annotated[int | None, count("Train for N agent steps, summed over all environments.")]
Frames = Annotated[int | None, count("Train for N emulator or simulator steps.")]
Updates = Annotated[int | None, count("Pretrain for N updates.")]
Seed = Annotated[int | None, count("Seed everything in the run. The default is 0.")]
RunOut = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="Write to this new directory, or s3:// or gs:// URL. The default is one in runs/.",
    ),
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Continue --out if it holds this run already.")
]
Envs = Annotated[int | None, count("Train on N copies of the environment.")]
EpisodeSeed = Annotated[int | None, count("Seed the episodes. The default is the run's seed.")]
AllowChangedCode = Annotated[
    bool,
    typer.Option("--allow-changed-code", help="Continue even if your own modules have changed."),
]
Redis = Annotated[
    str | None, typer.Option(metavar="URL", help=Placement.model_fields["redis"].description)
]
