"""A policy's state follows its own environment, and an agent's declarations are obeyed."""

import gymnasium as gym
import numpy as np
import pytest

import rl_cluster
import rl_repr
from conftest import read_metrics
from rl_repr import ConfigError
from scripted import SIZE, Scripted

HERE = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}
COUNTING = {"agent.type": "own_agents:Counting", "env.frame_size": SIZE, "replay.warmup_steps": 20}
CLOCK = {"agent.type": "own_agents:Clock", "env.frame_size": SIZE}


class PaysTheAction(Scripted):
    def step(self, action):
        frame, _, *rest = super().step(action)
        return frame, float(action), *rest


class Quiz(Scripted):
    """It pays 1 for each action that is the episode's step, modulo 3. Episodes differ in length."""

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self._length = int(self.np_random.integers(2, 12))
        return first

    def step(self, action):
        right = action == self._step % 3
        frame, _, *rest = super().step(action)
        return frame, (right - 1) * 1000 + 1.0, *rest


gym.register("PaysTheAction-v0", PaysTheAction)
gym.register("Quiz-v0", Quiz)
QUIZ = f"{__name__}:Quiz-v0"


def test_state_stays_with_its_environment_in_training_and_as_evaluation_shrinks(train):
    settings = COUNTING | {"envs_per_group": 3, "eval.envs": 4, "log_every": 30}
    run = train(env=QUIZ, envs=3, steps=100, eval_episodes=7, settings=settings)
    returns = run.summary["score"]["returns"]
    assert min(returns) >= 2
    assert len(set(returns)) > 2
    lines = [line for line in read_metrics(run.directory) if "train/score" in line]
    assert [x["train/score"] for x in lines] == [x["train/game_steps"] for x in lines] != []

    policy, frame = rl_repr.load_policy(run.directory), np.zeros((SIZE, SIZE), np.uint8)
    assert [policy.act(frame) for _ in range(5)] == [0, 1, 2, 0, 1]
    policy.reset()
    assert policy.act(frame) == 0


def test_phases_run_in_order_and_in_slices_and_a_resume_repeats_none(train):
    def slices(directory):
        lines = [line for line in read_metrics(directory) if "pretraining/updates" in line]
        return [(x["steps"], x["pretraining/updates"], "pretraining/first" in x) for x in lines]

    run = train(env="scripted:Long-v0", steps=25, eval_episodes=1, settings=COUNTING)
    first = [(20, 2, True), (20, 4, True), (20, 5, True)]
    assert (slices(run.directory), run.summary["updates"]) == (first, 0)
    longer = rl_cluster.resume(run.directory, steps=40, **HERE)
    assert (slices(run.directory), longer.summary["updates"]) == ([*first, (30, 8, False)], 10)


def test_each_phase_has_rounds_of_its_own_and_evaluation_sees_the_current_step(train):
    settings = CLOCK | {"agent.action": "linear 0 to 2 over 32 steps"}
    experiment = {"env": f"{__name__}:PaysTheAction-v0", "envs": 1, "steps": 32, "eval_every": 16}
    run = train("ppo", **experiment, settings=settings)
    lines = read_metrics(run.directory)
    slices = [(x["steps"], x["pretraining/updates"]) for x in lines if "pretraining/updates" in x]
    assert (slices, run.summary["updates"]) == ([(8, 2), (8, 4), (16, 5)], 2)
    # An episode has five steps, and the action is 1 at step 16 and 2 at step 32.
    assert [x["eval/mean"] for x in lines if "eval/mean" in x] == [5, 10]


@pytest.mark.parametrize(
    ("recipe", "env", "settings", "cause"),
    [
        ("sac", "Reach", {}, "Counting declares only discrete"),
        ("spr", "Catch", {}, "trains no objectives, so objectives.spr would do nothing"),
        ("drq", "Catch", {}, "ignores the recipe's augmentation"),
        ("der", "Catch", {"agent.type": "own_agents:WithoutAnEncoder"}, "ignores the recipe's enc"),
        ("der", "Catch", {"encoder.fusion": "late"}, "does not apply, because it only counts"),
        ("ppo", "Catch", CLOCK | {"agent.action": "linear 0 to 2 over 9 updates"}, "in steps"),
        ("der", "Catch", {"agent.atoms": 11}, "der recipe's agent is own_agents:Counting"),
        ("der", "Catch", {"agent.n_stp": 3}, "the nearest is agent.n_step"),
        ("der", "Catch", {"agent.type": "own_agents:WithoutAPolicy"}, "must have a Policy class"),
        ("der", "Catch", {"agent.type": "own_agents:WithoutAnUpdate"}, "lacks update"),
        ("der", "Catch", {"agent.type": "own_agents:CountingPolicy"}, "a subclass of Agent"),
        ("der", "Catch", {"agent.type": "nowhere:Agent"}, "No module named 'nowhere'"),
    ],
)
def test_a_users_agent_that_does_not_fit_is_refused(train, recipe, env, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        train(recipe, env=env, settings={"agent.type": "own_agents:Counting"} | settings)
