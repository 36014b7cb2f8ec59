"""Bringing environments back to a step by repeating their actions."""

from contextlib import closing

import numpy as np
import pytest

from rl_repr.envs import inspect_env, journal
from rl_repr.envs.journal import JournaledGroup
from rl_repr.recipes.resolution import resolve


def play(group, config, rng, steps):
    spec = inspect_env(config)
    for _ in range(steps):
        action = spec.random_action(rng, None if group.masks is None else group.masks[0])
        yield group.step_together([0], np.array([action]))[0]


@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("ppo", "Breakout", {"env.sticky_actions": 0.25, "env.max_episode_frames": 240}),
        ("dreamerv3", "MsPacman", {"env.max_episode_frames": 240}),
        ("drq", "finger-turn_easy", {"env.max_episode_frames": 120, "env.action_repeat": 2}),
        ("sac", "Reach", {}),
        ("dqn", "Taxi-v3", {"env.max_episode_frames": 60}),
    ],
)
def test_a_fresh_environment_goes_on_as_the_first_would_have(recipe, env, settings, monkeypatch):
    monkeypatch.setattr(journal, "STEPS_BETWEEN_SEEDS", 100)
    config = resolve(recipe, preset="smoke", settings={"env.id": env} | settings).env
    with closing(JournaledGroup(config, [1])) as first, closing(JournaledGroup(config, [1])) as new:
        first.begin(0, 7)
        games = sum(
            step.game is not None for step in play(first, config, np.random.default_rng(0), 195)
        )
        bookmark = first.bookmark(0)
        assert games >= 3
        assert bookmark["seed_and_checksum"][0] != 7  # so that little is played again
        assert 0 < len(bookmark["checks"]) < 100

        assert new.repeat(0, bookmark)

        later = [list(play(one, config, np.random.default_rng(1), 50)) for one in (first, new)]
        np.testing.assert_equal(later[1], later[0])
        np.testing.assert_equal(new.bookmark(0), first.bookmark(0))


def test_no_action_is_repeated_once_the_game_has_gone_another_way():
    config = resolve("der", settings={"env.id": "scripted:Unrepeatable-v0"}).env
    first, new = JournaledGroup(config, [1]), JournaledGroup(config, [1])
    first.begin(0, 7)
    list(play(first, config, np.random.default_rng(0), 40))

    assert not new.repeat(0, first.bookmark(0))
    assert 3 <= new._game_steps[0] <= 6  # a check is one byte, so it may miss once
