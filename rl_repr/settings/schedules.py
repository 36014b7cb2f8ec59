"""Settings that change during a run, written as `linear 2e-4 to 0 over 10M steps`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import PlainSerializer

from rl_repr.settings.spelling import whole_number

Number = TypeVar("Number")

_RESTARTS = " after each reset"
_FORM = re.compile(
    r"(linear|exponential|asymptotic) (?:from )?(\S+) to (\S+) over (.+) (step|update)s?"
    rf"({_RESTARTS})?"
)


@dataclass(frozen=True)
class Schedule:
    """Goes from `start` to `end` in the run's first `length` steps or updates, and stays there.

    Attributes:
        restarts: Its updates are counted from the latest of the run's resets.
    """

    shape: str
    start: float
    end: float
    length: int
    unit: str
    restarts: bool = False

    @classmethod
    def parse(cls, text: str, check: Callable[[str], float]) -> "Schedule":
        """Read a schedule. `check` turns each end into a number that the setting allows."""
        if not (found := _FORM.fullmatch(" ".join(text.lower().split()))):
            raise ValueError(
                "it should be a number, or a schedule such as `linear 1 to 0 over 100k steps` or "
                "`exponential 10 to 3 over 10k updates`"
            )
        shape, first, last, length, unit, restarts = found.groups()
        start = check(first)
        # A rate that may not be 0 throughout may still be annealed to 0.
        end = 0.0 if isinstance(start, float) and re.fullmatch(r"0\.?0*", last) else check(last)
        if shape == "exponential" and min(start, end) <= 0:
            raise ValueError("both ends of an exponential schedule should be above 0")
        if shape == "asymptotic" and max(start, end) >= 1:
            raise ValueError("both ends of an asymptotic schedule should be below 1")
        if restarts and unit != "update":
            raise ValueError("a schedule that restarts after each reset should count updates")
        if (count := whole_number(length)) < 1:
            raise ValueError(f"a schedule should last one {unit} or more")
        return cls(shape, start, end, count, f"{unit}s", bool(restarts))

    def __str__(self) -> str:
        text = f"{self.shape} {self.start} to {self.end} over {self.length} {self.unit}"
        return text + _RESTARTS * self.restarts


AS_TEXT = PlainSerializer(lambda value: str(value) if isinstance(value, Schedule) else value)

# The type of an agent's setting that may be given as a `Schedule`, such as `Scheduled[float]`.
Scheduled = Annotated[Number, AS_TEXT]


def value_at(setting: Number | Schedule, *, steps: int, updates: int, reset_at: int = 0) -> Any:
    """A setting's value at that point of the run. A schedule of whole numbers is rounded.

    Args:
        reset_at: The updates that came before the latest reset.
    """
    if not isinstance(setting, Schedule):
        return setting
    start, end = setting.start, setting.end
    updates -= reset_at * setting.restarts
    share = min((steps if setting.unit == "steps" else updates) / setting.length, 1)
    if setting.shape == "linear":
        value = start * (1 - share) + end * share
    elif setting.shape == "exponential":
        value = start ** (1 - share) * end**share
    else:
        value = 1 - (1 - start) ** (1 - share) * (1 - end) ** share
    return round(value) if isinstance(start, int) else value


def largest(setting: Number | Schedule) -> Any:
    """The highest value that a setting ever takes."""
    return max(setting.start, setting.end) if isinstance(setting, Schedule) else setting
