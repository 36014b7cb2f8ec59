"""The variables of the Atari Annotated RAM Interface (Anand et al. 2019), and their categories."""

from functools import cache
from pathlib import Path

from rl_repr.settings import documents

CREDIT = (
    "Named RAM addresses come from the Atari Annotated RAM Interface (Anand et al. 2019), and F1 "
    "is adapted from its protocol."
)


@cache
def addresses(game: str) -> dict[str, int]:
    """Each variable's byte of RAM. A game without annotations has all 128, by their numbers."""
    listed = documents.read(Path(__file__).with_suffix(".yaml")).get(game, {"byte": [*range(128)]})
    found: dict[str, int] = {}
    for name, place in listed.items():
        several = isinstance(place, list)
        found |= {f"{name}_{i}": x for i, x in enumerate(place)} if several else {name: place}
    return found


def is_position(name: str) -> bool:
    return _has(name, "_x", "_y", "_column")


def of_one_object(first: str, second: str) -> bool:
    return first.replace("_y", "_x") == second.replace("_y", "_x")


def category(name: str) -> str:
    """One of the five over which the paper averages. Its code, too, goes by the names."""
    if not is_position(name):
        shown = _has(name, "score", "clock", "lives", "meter", "display")
        return "score_clock_lives" if shown else "miscellaneous"
    if _has(name, "ball", "missile"):
        return "small_objects"
    return "agent" if _has(name, "player") else "other_objects"


def _has(name: str, *words: str) -> bool:
    return any(word in name for word in words)
