"""The errors that no retry can cure."""

from collections.abc import Iterable
from difflib import SequenceMatcher


class ConfigError(ValueError):
    """Input that cannot be used. The message names the cause and the fix."""


class BadData(ValueError):
    """An environment gave a reward or an observation that nothing can be learnt from."""


class Diverged(FloatingPointError):
    """A loss or a weight is no longer finite."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice most like `word`. Dotted keys also match by their last part."""

    def likeness(a: str, b: str) -> float:
        return SequenceMatcher(None, a[:100].lower(), b.lower()).ratio()

    def score(choice: str) -> float:
        return likeness(word, choice) + likeness(word.split(".")[-1], choice.split(".")[-1])

    return max(choices, key=score)


class StoreError(RuntimeError):
    """An object store cannot be read or written at the moment."""
