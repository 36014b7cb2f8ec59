"""What all commands have in common: `--json`, the placement flags, and printing the result."""

import inspect
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import wraps
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

import typer

from rl_cluster.cli.options import placement_option
from rl_cluster.placement.flags import Placement

_Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


class Result(NamedTuple):
    """What a command prints with and without `--json`, and whether it then exits with 1."""

    data: Any
    lines: list[str]
    failed: bool = False


def as_command(
    function: Callable[..., Result], flags: Iterable[str] = tuple(Placement.model_fields)
) -> Callable[..., None]:
    """Wrap a function for Typer. Its `**placement`, if it has one, becomes those flags."""

    @wraps(function)
    def command(*, as_json: bool, **arguments: Any) -> None:
        with redirect_stdout(sys.stderr):  # an environment may print
            result = function(**arguments)
        print(json.dumps(result.data) if as_json else "\n".join(result.lines))
        if result.failed:
            sys.exit(1)

    parameters = dict(inspect.signature(function).parameters)
    added: list[tuple[str, Any, Any]] = [("as_json", False, _Json)]
    if parameters.pop("placement", None):
        fields = Placement.model_fields
        added += [(name, fields[name].default, placement_option(name)) for name in flags]
    for name, default, kind in added:
        parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return command
