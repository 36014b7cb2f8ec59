"""The papers' scores. The README beside this file credits them."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

MODEL_BASED = ("SimPLe", "PlaNet", "Dreamer", "DreamerV3")
ATARI_100K_STEPS = 100_000
TEMPAL_STEPS = 10_000_000
DMC_FRAMES = (100_000, 500_000, 1_000_000)


class Figure(NamedTuple):
    """A mean over seeds, with their standard deviation where it was published."""

    mean: float
    std: float | None = None


# Figures are keyed by method, then by environment, in the paper's order.
Figures = dict[str, dict[str, Figure]]


def atari100k() -> Figures:
    """Return PSRL's Table 1, including `human` and `random`, and then later methods' means."""
    tables = (_figures(f"atari100k{part}", "method", "game") for part in ("", "_bbf", "_dreamerv3"))
    return {method: figures for table in tables for method, figures in table.items()}


def methods_with_runs() -> list[str]:
    """Name the methods that `atari100k_runs` knows."""
    return list(dict.fromkeys(row["method"] for row in _rows("atari100k_runs")))


@cache
def atari100k_runs(method: str) -> dict[str, list[float]]:
    """Return the score of each published run of a method, by game."""
    found: dict[str, list[float]] = {}
    for row in _rows("atari100k_runs"):
        if row["method"] == method:
            found.setdefault(row["game"], []).append(float(row["score"]))
    return found


def tempal() -> Figures:
    """Return TempAl's Table II: `random`, `history`, `instant` and `TempAl`."""
    return _figures("tempal", "method", "game")


def dmc(frames: int) -> Figures:
    """Return PSRL's Table 2, and DrQ-v2's and DreamerV3's scores, where they have that budget."""
    drqv2 = _figures("dmc_drqv2", "method", "task", steps=str(frames))
    if frames == 1_000_000:  # some of its curves end just short
        drqv2["DrQ-v2"] |= _figures("dmc_drqv2", "method", "task", steps="980000")["DrQ-v2"]
    table, dreamerv3 = (
        _figures(name, "method", "task", steps=str(frames)) for name in ("dmc", "dmc_dreamerv3")
    )
    return table | drqv2 | dreamerv3


def psrl_ablation(study: str) -> Figures:
    """Return PSRL's Table 3 (`loss`) or 4 (`augmentation`), at 500,000 frames."""
    return _figures("psrl_ablation", "variant", "task", study=study)


def random_and_human() -> dict[str, tuple[float, float]]:
    """Return the random and the human score for each of 57 games."""
    rows = _rows("atari_human_random")
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def _figures(name: str, method: str, env: str, **only: str) -> Figures:
    found: Figures = {}
    for row in _rows(name):
        if only.items() <= row.items():
            numbers = (float(row[column]) for column in ("score", "mean", "std") if column in row)
            found.setdefault(row[method], {})[row[env]] = Figure(*numbers)
    return found


@cache
def _rows(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
