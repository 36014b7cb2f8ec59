"""Moving backgrounds change what is seen, and nothing else."""

from contextlib import closing

import numpy as np
import pytest

from rl_repr.envs import make_env
from rl_repr.envs.distraction import Backgrounds
from rl_repr.envs.names import TOY_TASKS
from rl_repr.errors import ConfigError
from rl_repr.experience import split_frames
from rl_repr.recipes.resolution import resolve, resolve_env


def play(env_id, seed=0, steps=6, **settings):
    config = resolve_env({"env.id": env_id} | {f"env.{k}": x for k, x in settings.items()})
    with closing(make_env(config)) as env:
        frames, rewards, rng = [env.reset(seed)], [], np.random.default_rng(0)
        for _ in range(steps):
            outcome = env.step(env.spec.random_action(rng))
            frames.append(outcome.frame)
            rewards.append(outcome.reward)
    return split_frames(np.stack(frames))[0].astype(int), rewards


@pytest.mark.parametrize("toy", TOY_TASKS)
def test_a_toy_keeps_its_objects_and_rewards_over_a_background_that_moves(toy):
    (plain, rewards), (busy, same_rewards) = play(toy), play(toy, distraction=True)
    objects = plain.max(axis=1) >= 160
    assert rewards == same_rewards
    assert (busy.max(axis=1)[objects] >= 160).all()
    assert (busy != plain).any(axis=1).mean() > 0.5
    still = ~objects[0] & ~objects[1]
    assert (busy[0] != busy[1]).any(axis=0)[still].mean() > 0.5


@pytest.mark.parametrize("task", ["cartpole-swingup", "reacher-easy"])
def test_dmcontrol_keeps_its_bodies_and_rewards_over_a_background_that_moves(task):
    (plain, rewards), (busy, same_rewards) = (
        play(task, steps=1),
        play(task, steps=1, distraction=True),
    )
    same = (plain == busy).all(axis=1)
    assert rewards == same_rewards
    assert 0.005 < same.mean() < 0.3
    # The bodies are orange, and all behind them is blue.
    assert same[plain[:, 0] > plain[:, 2] + 60].mean() > 0.9
    assert (busy[0] != busy[1]).any(axis=0).mean() > 0.5


def test_backgrounds_follow_from_the_seed():
    first, again, other = (play("Recall", seed, distraction=True)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert (first != other).mean() > 0.5


def test_evaluation_meets_no_background_of_training(train, monkeypatch):
    shown, draw = {}, Backgrounds.draw

    def noting(self, height, width):
        shown.setdefault(self, set()).add(self._starts.tobytes())
        return draw(self, height, width)

    monkeypatch.setattr(Backgrounds, "draw", noting)
    train(env="Catch", steps=200, settings={"env.distraction": True, "env.frame_size": 40})
    training, *evaluation = shown.values()
    assert len(training) >= 5  # one for each game
    assert len(evaluation) == 2
    assert not training & set.union(*evaluation)


@pytest.mark.parametrize("env", ["Pong", "CartPole-v1"])
def test_other_environments_refuse_the_setting(env):
    with pytest.raises(ConfigError, match=r"env\.distraction does not apply"):
        resolve("ppo", settings={"env.id": env, "env.distraction": True})
