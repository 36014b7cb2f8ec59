"""The statistics, on the papers' tables and on cases worked by hand."""

import pytest

from rl_repr import ConfigError
from rl_repr.analysis import (
    aggregates,
    human_normalised,
    performance_profile,
    probability_of_improvement,
    published,
    relative_improvement,
)
from rl_repr.analysis.report.sections import published_improvements


@pytest.mark.parametrize(
    ("method", "mean", "median"),
    [("PSRL", 0.610, 0.344), ("SPR", 0.703, 0.415), ("DER", 0.285, 0.161), ("human", 1, 1)],
)
def test_table_1_gives_the_papers_aggregates(method, mean, median):
    scores = {game: [figure.mean] for game, figure in published.atari100k()[method].items()}
    found = aggregates(human_normalised(scores))
    assert len(scores) == 26
    assert (round(found["mean"].value, 3), round(found["median"].value, 3)) == (mean, median)


def test_equation_2_gives_the_papers_improvements():
    gains = published_improvements()
    assert (round(100 * gains["Frostbite"]), gains["Venture"]) == (253, 1)
    assert gains["Freeway"] == pytest.approx(30.7 / 33.3 - 1)


@pytest.mark.parametrize(
    ("tempal", "instant", "expected"), [(14, 6, 2), (2, 2, 0), (1, 2, -1), (9, 1, None)]
)
def test_equation_2_near_random_play(tempal, instant, expected):
    assert relative_improvement(tempal=tempal, instant=instant, random=2) == expected


def test_games_weigh_the_same_in_mean_and_median_and_runs_in_the_iqm():
    found = aggregates({"a": [0, 1, 2, 5], "b": [3, 7], "c": [4, 6, 98]})
    # The games' means are 2, 5 and 36. Of nine runs, two go at each end: 2, 3, 4, 5 and 6 stay.
    assert [found[name].value for name in ("mean", "median", "iqm")] == pytest.approx(
        [43 / 3, 5, 4]
    )


def test_an_interval_is_that_of_the_binomial():
    # The ones among ten draws from half ones: P(≤1) = 1.1% and P(≤2) = 5.5%, so 2 to 8.
    found = aggregates({"a": [0, 1] * 5})
    assert found["mean"] == pytest.approx((0.5, 0.2, 0.8))
    # The IQM keeps six, after dropping two ones: none of them, to all.
    assert found["iqm"] == pytest.approx((0.5, 0, 1))


def test_runs_are_drawn_within_their_game():
    # Drawing from all runs together would spread these; within games, nothing can vary.
    assert aggregates({"a": [1, 1], "b": [9, 9]})["mean"] == (5, 5, 5)
    # Each end has a chance of 1/16, which is above 2.5%.
    assert aggregates({"a": [0, 2], "b": [10, 14]})["mean"] == (6.5, 5, 8)


def test_a_lone_run_gives_no_interval():
    assert aggregates({"a": [1, 3], "b": [4]})["mean"] == (3, None, None)


def test_the_order_of_seeds_changes_nothing():
    assert aggregates({"a": [1, 7, 2.5, 4]}) == aggregates({"a": [4, 2.5, 1, 7]})


def test_probability_of_improvement_counts_pairs_on_shared_games():
    x, y = {"a": [1, 3], "b": [5, 6], "only": [0]}, {"b": [0, 1], "a": [1, 2, 4]}
    # On a, 1 ties once and 3 wins twice, of six pairs. On b every pair is won.
    assert probability_of_improvement(of=x, over=y).value == pytest.approx((2.5 / 6 + 1) / 2)
    assert probability_of_improvement(of=y, over=x).value == pytest.approx((3.5 / 6 + 0) / 2)
    assert probability_of_improvement(of={"a": [0, 2]}, over={"a": [1, 1]}) == (0.5, 0, 1)


def test_a_profile_counts_runs_strictly_above():
    found = performance_profile({"a": [0, 1, 2, 3], "b": [1, 5]}, [-1, 1, 5])
    assert [one.value for one in found] == [1, (2 / 4 + 1 / 2) / 2, 0]
    assert (found[0][1:], found[2][1:]) == ((1, 1), (0, 0))


@pytest.mark.parametrize(
    ("scores", "cause"),
    [({}, "no game"), ({"Pong": []}, "finite"), ({"Pong": [float("nan")]}, "finite")],
)
def test_missing_scores_are_refused(scores, cause):
    with pytest.raises(ConfigError, match=cause):
        aggregates(scores)


def test_an_unknown_game_is_named():
    with pytest.raises(ConfigError, match="nearest is MsPacman"):
        human_normalised({"ms_pacman": [1]})
