import json
import shutil
from pathlib import Path

import pytest

import rl_cluster
from conftest import read_metrics, run_command
from rl_actors import Evaluator
from rl_repr import ConfigError
from rl_repr.agents.registry import build_policy
from rl_repr.compute.weights import snapshot
from rl_repr.envs import inspect_env
from rl_repr.experience import Weights
from rl_repr.recipes.resolution import resolve


def test_scores_are_whole_games_in_raw_rewards_and_absent_until_one_ends(train):
    run = train(env="scripted:Lives-v0", steps=20, settings={"log_every": 10})
    before, after, _ = read_metrics(run.directory)
    assert "train/score" not in before
    assert after["train/score"] == 21
    assert run.summary["score"]["returns"] == [21, 21]


def test_short_games_do_not_crowd_out_long_ones(train):
    settings = {"eval.envs": 2, "env.frame_size": 36, "env.max_episode_frames": 200}
    run = train(env="scripted:ShortAndLong-v0", steps=1, eval_episodes=4, settings=settings)
    assert sorted(run.summary["score"]["returns"]) == [10, 10, 200, 200]
    assert (run.summary["score"]["mean"], run.summary["score"]["std"]) == (105, 95)


def test_a_policy_that_never_fires_is_stopped_at_the_cap_and_flagged():
    settings = {"env.id": "Breakout", "agent.eval_epsilon": 0, "env.max_episode_frames": 800}
    config = resolve("der", preset="smoke", settings=settings)
    spec = inspect_env(config.env)
    # Equal values for all actions choose the first, which is NOOP.
    zeros = {name: array * 0 for name, array in snapshot(build_policy(config, spec)).items()}
    evaluator = Evaluator(config, spec)
    evaluator.start(Weights(0, zeros), steps=0, episodes=2, seed=0)
    assert [evaluator.play() for _ in range(3)][-1] == 2
    score = evaluator.score()
    assert (score["returns"], score["mean"], score["capped"]) == ([0, 0], 0, 2)


@pytest.fixture(scope="module")
def finished(train):
    settings = {"agent.eval_epsilon": 0.3, "env.frame_size": 64, "env.max_episode_frames": 1200}
    return train("psrl", env="MsPacman", steps=210, eval_episodes=3, settings=settings)


@pytest.mark.slow
def test_a_moved_run_repeats_its_score_in_a_fresh_process(finished):
    shutil.copytree(finished.directory, "moved here")
    score = json.loads(run_command("eval", "moved here", "--json").stdout)
    assert score == finished.summary["score"]
    assert len(set(score["returns"])) > 1
    stated = [score[name] for name in ("epsilon", "noise", "episodes", "checkpoint")]
    assert stated == [0.3, True, 3, "final"]


@pytest.mark.slow
def test_the_protocol_is_recorded_with_the_score(finished):
    expected = {"action_repeat": 4, "noop_max": 30, "sticky_actions": 0, "fire_on_reset": False}
    expected |= {"full_action_space": False, "life_loss_terminal": True}
    assert expected.items() <= finished.summary["score"]["protocol"].items()


@pytest.mark.slow
def test_another_seed_plays_other_games(finished):
    score = rl_cluster.evaluate(finished.directory, seed=1, episodes=4, quiet=True)
    assert len(score["returns"]) == 4
    assert score["returns"][:3] != finished.summary["score"]["returns"]


@pytest.mark.slow
def test_a_missing_damaged_or_newer_checkpoint_is_refused(finished):
    with pytest.raises(ConfigError, match="holds no checkpoint"):
        rl_cluster.evaluate("nowhere")

    shutil.copytree(finished.directory, "run")
    networks = max(Path("run").glob("checkpoints/*/networks.safetensors"))
    data = bytearray(networks.read_bytes())
    data[-1] ^= 1
    networks.write_bytes(data)
    with pytest.raises(ConfigError, match=r"networks\.safetensors is damaged"):
        rl_cluster.evaluate("run")

    networks.with_name("manifest.json").write_text('{"format": 99}')
    with pytest.raises(ConfigError, match="format 99"):
        rl_cluster.evaluate("run")
