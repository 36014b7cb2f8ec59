"""The flags that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rl_cluster.monitoring.stores import URL_VARIABLE
from rl_cluster.placement.plan import Placement
from rl_repr.compute.devices import Device
from rl_repr.settings.spelling import whole_number


def _whole_number(text: str | int) -> int:
    """Flags take numbers as settings do: `1e5` and `100k` too."""
    try:
        return whole_number(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r}: {error}.") from None


def count(help_text: str) -> Any:
    return typer.Option(parser=_whole_number, metavar="N", help=help_text)


def _seconds(help_text: str) -> Any:
    return typer.Option(metavar="SECONDS", help=help_text)


Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
AllowChangedCode = Annotated[
    bool,
    typer.Option("--allow-changed-code", help="Go on although your modules have changed."),
]
RunPath = Annotated[Path, typer.Argument(help="A run directory.")]
Preset = Annotated[str | None, typer.Option(help="paper (default), scale, cpu or smoke.")]
Steps = Annotated[int | None, count("A run's budget in decisions, over all environments.")]
Frames = Annotated[int | None, count("A run's budget in emulator or simulator steps.")]
Redis = Annotated[
    str | None, typer.Option(metavar="URL", help=f"The registry [default: ${URL_VARIABLE}].")
]

_PLACEMENT = {
    "collectors": Annotated[
        int | None, count("Collector actors [default: one a core; in a sweep, 1].")
    ],
    "shards": Annotated[int, count("Replay shards; at most one an environment is used.")],
    "inline": Annotated[bool, typer.Option("--inline", help="One process, without Ray.")],
    "address": Annotated[str | None, typer.Option(help="Join this Ray cluster, such as auto.")],
    "device": Annotated[
        Device, typer.Option(help="The learner's; auto is cuda if that works, else cpu.")
    ],
    "threads": Annotated[
        int | None, count("The learner's threads [default: its cores; in a sweep, 1].")
    ],
    "patience": Annotated[float, _seconds("A worker silent this long is frozen.")],
    "nodes": Annotated[int | None, count("Wait for this many nodes [default: all of `ray up`'s].")],
    "wait": Annotated[float | None, _seconds("For a cluster's nodes, and for room on it.")],
    "runs_per_gpu": Annotated[int, count("Learners that share one of a cluster's GPUs.")],
    "metrics_port": Annotated[int, count("For Prometheus; 0 takes any free port.")],
    "metrics_host": Annotated[str, typer.Option(help="The address that metrics are served on.")],
    "redis": Redis,
}


def with_placement(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each placement flag in place of the command's `**placement`."""
    signature, keyword = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    flags = [
        inspect.Parameter(name, keyword, default=field.default, annotation=_PLACEMENT[name])
        for name, field in Placement.model_fields.items()
    ]
    own = list(signature.parameters.values())[:-1]
    command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
    return command
