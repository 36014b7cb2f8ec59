"""Ranks each Atari-100k run among the published runs of its method and game."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rl_repr.analysis import published
from rl_repr.analysis.report.formats import Cell, Number, Table
from rl_repr.analysis.report.groups import Group
from rl_repr.analysis.report.runs import Run
from rl_repr.analysis.report.sections import Section
from rl_repr.analysis.report.spelling import spelt
from rl_repr.digits import score_text

_PUBLISHED_AS = {"der": "DER", "otrainbow": "OTRainbow", "curl": "CURL", "drq": "DrQ", "spr": "SPR"}
_PUBLISHED_AS |= {"simple": "SimPLe"}
# PSRL and SR-SPR build on SPR. For any other method, DER is the benchmark's plain baseline.
_STAND_INS, _BASELINE = {"psrl": "SPR", "sr-spr": "SPR"}, "DER"
SOURCE = "BBF's runs are its authors', and the others are from Agarwal et al. 2021."
# Changing these changes the benchmark itself. Any other setting only changes the agent.
_PROTOCOL = ["action_repeat", "noop_max", "max_episode_frames", "sticky_actions"]
_PROTOCOL += ["full_action_space", "fire_on_reset"]


@dataclass(frozen=True)
class Standing:
    """One run's rank among the published runs of the method named in `among`.

    Attributes:
        spread: The number of those `runs`, and their `min`, `p5`, `median`, `p95` and `max`.
        rank: 1 if none of them scored more. None if the run is not comparable, as `notes` say.
        percentile: The percentage of them below the run's score, with a tie counting half. It is
            None if the run is not comparable.
    """

    directory: str
    method: str
    env: str
    seed: int
    steps: int
    score: float
    among: str
    stand_in: bool
    spread: dict[str, float]
    rank: int | None
    percentile: float | None
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def standings(section: Section) -> list[Standing]:
    """Rank the section's runs. Only the 26 Atari-100k games, without PPO, have published runs."""
    labelled = section.methods.items() if section.suite == "atari" else ()
    groups = {group: label for label, one in reversed([*labelled]) for group in one.groups.values()}
    found = [
        _standing(label, group, run)
        for group, label in groups.items()
        if group.task in published.atari100k_runs(_BASELINE)
        for run in group.runs
    ]
    return sorted(found, key=lambda one: (one.env, one.method, one.seed))


def standing_table(section: Section, found: Sequence[Standing]) -> Table:
    rows: list[list[Cell]] = [
        [
            *(one.env, one.method, Number(one.seed, "d"), Number(one.score)),
            None if one.percentile is None else Number(one.percentile, ".4g"),
            f"{one.spread['runs']} of {one.among}",
            *(Number(one.spread[name]) for name in ("p5", "median", "p95")),
            " ".join(one.notes),
        ]
        for one in found
    ]
    header = ["Environment", "Method", "Seed", "Score", "Percentile", "Published runs"]
    header += ["5%", "Median", "95%", "Notes"]
    notes = [
        "The percentile is the share of the published runs that scored less, a tie counting half.",
        "One healthy run in ten lies outside their 5% and 95%; several seeds there suggest a "
        "fault or another method.",
        f"{SOURCE} They are not those behind the papers' tables.",
    ]
    title = f"Each run among published runs: {section.title}"
    return Table(f"{section.name}-standing", title, header, rows, notes)


def _standing(label: str, group: Group, run: Run) -> Standing:
    own = _PUBLISHED_AS.get(group.recipe)
    among = own or _STAND_INS.get(group.recipe, _BASELINE)
    if group.recipe.startswith("bbf"):  # at the nearer of the two published replay ratios
        among = "BBF-RR8" if group.settings["agent.updates_per_step"] > 4 else "BBF-RR2"
        own = among if group.recipe == "bbf" else None
    theirs = np.array(published.atari100k_runs(among)[group.env])
    quantiles = np.quantile(theirs, [0, 0.05, 0.5, 0.95, 1]).tolist()
    spread = dict(zip(("min", "p5", "median", "p95", "max"), quantiles, strict=True))
    obstacles = list(obstacles_to_comparing(group))
    below, above = int((theirs < run.score).sum()), int((theirs > run.score).sum())
    notes = [f"Not comparable: {'; '.join(obstacles)}."] * bool(obstacles)
    if own is None:
        notes.append(_stand_in_note(group, among))
    headline = [("agent.updates_per_step", 8)] * (own == "BBF-RR8")
    departures = [setting for setting in group.departures.items() if setting not in headline]
    if departures and not obstacles:
        notes.append(f"It departs from the paper in {len(departures)} setting(s).")
    return Standing(
        *(run.directory, label, group.env, run.summary.seed, group.steps, run.score),
        among=among,
        stand_in=own is None,
        spread={"runs": len(theirs), **spread},
        rank=None if obstacles else above + 1,
        percentile=None if obstacles else 50 * (len(theirs) + below - above) / len(theirs),
        notes=notes,
    )


def obstacles_to_comparing(group: Group) -> Iterator[str]:
    """Yield each way in which the group's runs leave the Atari-100k benchmark."""
    if group.steps != published.ATARI_100K_STEPS:
        yield f"it took {group.steps:,} steps, and they {published.ATARI_100K_STEPS:,}"
    for key in (f"env.{name}" for name in _PROTOCOL):
        if key in group.departures:
            yield f"{spelt(key, group.departures[key])} is another protocol"


def _stand_in_note(group: Group, among: str) -> str:
    note = f"No runs of {group.recipe} are published, so {among}'s stand in"
    if group.recipe != "psrl":
        return f"{note}."
    return (
        f"{note}; its paper's mean is {score_text(published.atari100k()['PSRL'][group.env].mean)}."
    )
