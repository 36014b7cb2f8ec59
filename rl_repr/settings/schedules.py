"""Settings that change during a run, written as `linear 2e-4 to 0 over 10M steps`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import PlainSerializer

from rl_repr.settings.spelling import whole_number

Number = TypeVar("Number")

_FORM = re.compile(r"(linear|exponential) (?:from )?(\S+) to (\S+) over (.+) (step|update)s?")


@dataclass(frozen=True)
class Schedule:
    """Goes from `start` to `end` in the run's first `length` steps or updates, and stays there."""

    shape: str
    start: float
    end: float
    length: int
    unit: str

    @classmethod
    def parse(cls, text: str, check: Callable[[str], float]) -> "Schedule":
        """Read a schedule. `check` turns each end into a number that the setting allows."""
        if not (found := _FORM.fullmatch(" ".join(text.lower().split()))):
            raise ValueError(
                "it should be a number, or a schedule such as `linear 1 to 0 over 100k steps` or "
                "`exponential 10 to 3 over 10k updates`"
            )
        shape, first, last, length, unit = found.groups()
        start = check(first)
        # A rate that may not be 0 throughout may still be annealed to 0.
        end = 0.0 if isinstance(start, float) and re.fullmatch(r"0\.?0*", last) else check(last)
        if shape == "exponential" and min(start, end) <= 0:
            raise ValueError("both ends of an exponential schedule should be above 0")
        if (count := whole_number(length)) < 1:
            raise ValueError(f"a schedule should last one {unit} or more")
        return cls(shape, start, end, count, f"{unit}s")

    def __str__(self) -> str:
        return f"{self.shape} {self.start} to {self.end} over {self.length} {self.unit}"


AS_TEXT = PlainSerializer(lambda value: str(value) if isinstance(value, Schedule) else value)

# The type of an agent's setting that may be given as a `Schedule`, such as `Scheduled[float]`.
Scheduled = Annotated[Number, AS_TEXT]


def value_at(setting: Number | Schedule, *, steps: int, updates: int) -> Any:
    """A setting's value at that point of the run. A schedule of whole numbers is rounded."""
    if not isinstance(setting, Schedule):
        return setting
    start, end = setting.start, setting.end
    share = min((steps if setting.unit == "steps" else updates) / setting.length, 1)
    if setting.shape == "linear":
        value = start * (1 - share) + end * share
    else:
        value = start ** (1 - share) * end**share
    return round(value) if isinstance(start, int) else value


def largest(setting: Number | Schedule) -> Any:
    """The highest value that a setting ever takes."""
    return max(setting.start, setting.end) if isinstance(setting, Schedule) else setting
