"""Summaries of few runs on many games, after Agarwal et al. 2021 (*Statistical Precipice*).

Scores come by game, one for each run. Games may have different numbers of runs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rl_repr.analysis import published
from rl_repr.compute.seeding import stream
from rl_repr.errors import ConfigError, nearest

Scores = Mapping[str, ArrayLike]
# A statistic maps one [draws, runs] array for each game to [draws, ...].
Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]

DRAWS = 50_000
_DRAWS_AT_ONCE = 500


class Estimate(NamedTuple):
    """A value and its 95% interval, which is None unless every game has two runs or more."""

    value: float
    low: float | None = None
    high: float | None = None


def human_normalised(scores: Scores) -> dict[str, np.ndarray]:
    """Return (score − random) / (human − random) for each Atari game, by its id."""
    ends, normalised = published.random_and_human(), {}
    for game, runs in zip(scores, _arrays(scores), strict=True):
        if game not in ends:
            raise ConfigError(f"{game} has no human score; the nearest is {nearest(game, ends)}.")
        random, human = ends[game]
        normalised[game] = (runs - random) / (human - random)
    return normalised


def aggregates(scores: Scores, *, draws: int = DRAWS) -> dict[str, Estimate]:
    """Estimate the `mean` and `median` of the games' means, and the `iqm` of all runs."""

    def all_three(games: Sequence[np.ndarray]) -> np.ndarray:
        means = np.stack([runs.mean(axis=1) for runs in games], axis=1)
        pooled = np.sort(np.concatenate(games, axis=1), axis=1)
        quarter = pooled.shape[1] // 4
        middle = pooled[:, quarter : pooled.shape[1] - quarter]
        return np.stack([means.mean(axis=1), np.median(means, axis=1), middle.mean(axis=1)], axis=1)

    found = _bootstrap(all_three, _arrays(scores), draws)
    return dict(zip(("mean", "median", "iqm"), found, strict=True))


def probability_of_improvement(*, of: Scores, over: Scores, draws: int = 2000) -> Estimate:
    """Estimate the probability that a run of one method beats a run of another on a shared game.

    A tie counts half, and every game weighs the same.
    """
    shared = [game for game in of if game in over]

    def wins(games: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(games[: len(shared)], games[len(shared) :], strict=True)
        signs = [np.sign(x[:, :, None] - y[:, None, :]).mean(axis=(1, 2)) for x, y in pairs]
        return (np.mean(signs, axis=0)[:, None] + 1) / 2

    ours, theirs = (_arrays({game: side[game] for game in shared}) for side in (of, over))
    return _bootstrap(wins, ours + theirs, draws)[0]


def performance_profile(
    scores: Scores, thresholds: ArrayLike, *, draws: int = 2000
) -> list[Estimate]:
    """Estimate the share of runs above each threshold. Every game has the same weight."""
    bars = np.ravel(thresholds)

    def shares(games: Sequence[np.ndarray]) -> np.ndarray:
        return np.mean([(runs[:, :, None] > bars).mean(axis=1) for runs in games], axis=0)

    return _bootstrap(shares, _arrays(scores), draws)


def relative_improvement(*, tempal: float, instant: float, random: float) -> float | None:
    """Compute TempAl's eq. 2, where 1 means +100%.

    A baseline that equals random play would divide by zero, and the paper shows a gain there as
    100%. A baseline below random play would reverse the sign, so the result is then None.
    """
    if instant < random:
        return None
    if instant == random:
        return float(np.sign(tempal - instant))
    return (tempal - random) / (instant - random) - 1


def _bootstrap(statistic: Statistic, games: Sequence[np.ndarray], draws: int) -> list[Estimate]:
    """Compute percentile intervals by a stratified bootstrap, with a fixed seed."""
    values = statistic([runs[None] for runs in games])[0].tolist()
    if min(map(len, games)) < 2:  # One run would give an interval of zero width.
        return [Estimate(value) for value in values]
    rng, games = stream(0, "bootstrap"), [np.sort(runs) for runs in games]
    sizes = [min(_DRAWS_AT_ONCE, draws - done) for done in range(0, draws, _DRAWS_AT_ONCE)]
    drawn = [statistic([rng.choice(runs, (size, len(runs))) for runs in games]) for size in sizes]
    lows, highs = np.percentile(np.concatenate(drawn), [2.5, 97.5], axis=0).tolist()
    return [Estimate(*three) for three in zip(values, lows, highs, strict=True)]


def _arrays(scores: Scores) -> list[np.ndarray]:
    if not scores:
        raise ConfigError("There is no game to take scores from.")
    arrays = [np.ravel(runs).astype(float) for runs in scores.values()]
    for game, runs in zip(scores, arrays, strict=True):
        if not (runs.size and np.isfinite(runs).all()):
            raise ConfigError(f"{game} needs one finite score for each run, and has {runs}.")
    return arrays
