"""The sweep files and the suites of environments that come with the project."""

from functools import cache
from pathlib import Path

from rl_repr.settings import documents

_HERE = Path(__file__).parent


@cache
def suites() -> dict[str, list[str]]:
    """Return the environments of each suite, such as `atari100k`."""
    return documents.read(_HERE / "suites.yaml")


def tables() -> dict[str, Path]:
    """Return the sweep file for each of the papers' tables and figures."""
    return {file.stem: file for file in sorted((_HERE / "tables").glob("*.yaml"))}
