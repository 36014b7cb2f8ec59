"""Datasets that Minari itself wrote."""

import sys

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import counting
import rl_cluster
from rl_repr.datasets import open_dataset
from rl_repr.errors import ConfigError
from rl_repr.recipes.on_a_dataset import dataset_of
from rl_repr.recipes.resolution import resolve

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # about authors and descriptions


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([one[key] for one in values]) for key in values[-1]}
    return list(values) if isinstance(values[0], str) else np.array(values)


def write(env, name, *, episodes=3, most=30, **options):
    buffers = []
    env.action_space.seed(0)
    for seed in range(episodes):
        first, info = env.reset(seed=seed)
        steps = []
        while len(steps) < most and not (steps and any(steps[-1][3:5])):
            steps.append((action := env.action_space.sample(), *env.step(action)))
        actions, seen, rewards, ended, cut, infos = zip(*steps, strict=True)
        columns = {"observations": [first, *seen], "actions": actions, "infos": [info, *infos]}
        columns |= {"rewards": rewards, "terminations": ended, "truncations": cut}
        if options.get("data_format") == "arrow":  # Minari cannot read its own scalars there
            columns["infos"] = [{"pair": one["pair"]} for one in columns["infos"]]
        buffers.append(EpisodeBuffer(**{key: stacked(x) for key, x in columns.items()}))
    return minari.create_dataset_from_buffers(name, buffers, env=env, **options)


def shown(name, recipe="spr", **settings):
    dataset = dataset_of(resolve(recipe, settings={"data.path": name, "steps": 1} | settings))
    return dataset, dataset.read(0, len(dataset), with_state=True)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_frames_actions_and_infos_line_up(data_format):
    env = gym.make(counting.ID, disable_env_checker=True)
    made = write(env, "own/counting-v0", data_format=data_format, jpeg_encoding=False)
    dataset, rows = shown("own/counting-v0", **counting.SETTINGS)
    _, times, last_actions, _ = counting.read(rows.frames)
    steps = np.flatnonzero(~rows.last)
    assert (dataset.steps, dataset.games) == (made.total_steps, 3)
    assert np.array_equal(rows.ages, times)
    assert np.array_equal(rows.state["pair_1"], last_actions)
    assert np.array_equal(last_actions[steps + 1], rows.actions[steps])
    assert np.array_equal(rows.rewards[steps], 10 * times[steps + 1] + rows.actions[steps])


def test_continuous_actions_are_scaled_as_a_policys():
    made = write(gym.make("rl_repr.envs.toy:ReachByFeel-v0"), "reach-v0")
    dataset, rows = shown("reach-v0", "psrl")
    assert dataset.spec.vector_size == 2
    np.testing.assert_allclose(rows.actions[:20] * 0.15, made[0].actions, atol=1e-6)


def test_an_atari_dataset_pretrains_an_encoder_that_train_and_probe_take(pretrain, train, tmp_path):
    write(gym.make("ale_py:ALE/Boxing-v5"), "atari/boxing/random-v0", most=40)
    run = pretrain("spr", data=tmp_path / "minari/atari/boxing/random-v0")
    assert run.summary["env"] == "Boxing"
    assert "action" in rl_cluster.probe(run.directory, data="atari/boxing/random-v0")["encoder"]
    settings = {"init.run": run.directory, "env.max_episode_frames": 40}
    assert train("spr", env="Boxing", steps=5, settings=settings).summary["init"]["steps"] == 3


def test_its_environment_need_not_be_installed(pretrain):
    gym.register("Gone-v0", entry_point="rl_repr.envs.toy:Track")
    write(gym.make("Gone-v0"), "gone-v0")
    del gym.registry["Gone-v0"]
    run = pretrain("spr", data="gone-v0", settings={"env.frame_size": 40})
    assert "reward" in rl_cluster.probe(run.directory)["encoder"]


def test_damage_and_absence_get_one_message(pretrain, tmp_path, monkeypatch):
    write(gym.make("rl_repr.envs.toy:Track-v0"), "track-v0")
    file = next((tmp_path / "minari").rglob("*.hdf5"))
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(ConfigError, match="is damaged: Minari cannot read it"):
        pretrain(data="track-v0")
    with pytest.raises(ConfigError, match="minari download other-v0"):
        open_dataset("other-v0")
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ConfigError, match=r"rl-repr\[minari\]"):
        open_dataset("track-v0")
