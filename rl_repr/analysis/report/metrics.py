"""Chooses what a report charts from the metrics that the runs logged."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from rl_repr.errors import ConfigError, nearest

# These are charted without being asked for.
_USUAL = ("info/is_success", "info/success")


class Metric(NamedTuple):
    """One chart's quantity, with its names in the log during training and in evaluations."""

    title: str
    training: str | None
    evaluation: str | None


SCORE = Metric("Score", "train/score", "eval/mean")


def is_wanted(logged: str, patterns: Sequence[str]) -> bool:
    return any(_matches(logged, pattern) for pattern in (*_USUAL, *patterns))


def chosen(patterns: Sequence[str], logged: Collection[str]) -> list[Metric]:
    """Return the charts besides the score's. A number in `info` gets one chart for both uses."""
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in logged):
            hint = f"; the nearest is {nearest(pattern, sorted(logged))}" if logged else ""
            raise ConfigError(f"No finished run logged the metric {pattern!r}{hint}.")
    found = []
    for name in sorted(name for name in logged if is_wanted(name, patterns)):
        if info := _info_name(name):
            found.append(Metric(f"info/{info}", f"train/info/{info}", f"eval/info/{info}"))
        else:
            evaluated = name.startswith("eval/")
            found.append(Metric(name, None if evaluated else name, name if evaluated else None))
    return list(dict.fromkeys(found))


def _matches(logged: str, pattern: str) -> bool:
    spellings = [logged]
    if info := _info_name(logged):
        spellings += [info, f"info/{info}", f"train/info/{info}", f"eval/info/{info}"]
    return any(name == pattern or fnmatchcase(name, pattern) for name in spellings)


def _info_name(logged: str) -> str:
    return logged.partition("/info/")[2] if logged.startswith(("train/info/", "eval/info/")) else ""
