"""`collect` records what happened, once, wherever it runs."""

import json
import shutil
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

import counting
import rl_cluster
from rl_actors import dataset_collector
from rl_repr.agents.policy import Player
from rl_repr.datasets import open_dataset
from rl_repr.envs import make_env
from rl_repr.envs.group import push
from rl_repr.errors import ConfigError
from rl_repr.recipes.resolution import resolve_env
from rl_repr.trained.saved_run import SavedRun


def everything(folder):
    dataset = open_dataset(folder)
    return dataset.read(0, len(dataset), with_state=True)


@pytest.fixture(scope="module")
def counted(collect):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset_collector, "_MOST_ROWS", 100)  # so that games span files
        return collect(env=counting.ID, steps=1003, envs=3, settings=counting.SETTINGS)


def test_each_frame_is_stored_once_beside_its_action_reward_and_state(counted):
    rows = everything(counted)
    tags, times, last_actions, lives = counting.read(rows.frames)
    steps = np.flatnonzero(~rows.last)
    assert len(steps) == 1003 == open_dataset(counted).steps
    assert np.array_equal(times[steps + 1], times[steps] + 1)
    assert np.array_equal(last_actions[steps + 1], rows.actions[steps])
    assert np.array_equal(rows.rewards[steps], 10 * times[steps + 1] + rows.actions[steps])
    assert np.array_equal(rows.games, np.cumsum(times == 0) - 1)
    assert np.array_equal(rows.ages[steps], times[steps] % 7)
    assert rows.terminal[steps][lives[steps + 1] < lives[steps]].all()
    assert rows.state.keys() == {"lives", "position/time", "pair_0", "pair_1"}
    assert np.array_equal(rows.state["position/time"], times)
    assert np.array_equal(rows.state["pair_0"], tags)


def test_any_stretch_can_be_read(counted):
    dataset, whole, rng = open_dataset(counted), everything(counted), np.random.default_rng(0)
    for start in rng.integers(len(dataset), size=30):
        stop = min(start + rng.integers(1, 250), len(dataset))
        rows = dataset.read(start, stop)
        assert np.array_equal(rows.frames, whole.frames[start:stop])
        assert np.array_equal(rows.games, whole.games[start:stop])


def test_pyarrow_opens_the_folder_as_one_table(counted):
    table = pq.read_table(counted)
    frame = np.frombuffer(table["frame"][5].as_py(), np.uint8).reshape(1, 40, 40)
    assert table.num_rows == len(open_dataset(counted))
    assert np.array_equal(frame, everything(counted).frames[5])


@pytest.mark.parametrize("grey", [True, False])
def test_atari_is_recorded_as_training_sees_it(grey):
    config = resolve_env({"env.id": "Breakout", "env.noop_max": 0, "env.grayscale": grey})
    recorded, rng = config.model_copy(update={"recorded": True}), np.random.default_rng(0)
    with closing(make_env(config)) as fast, closing(make_env(recorded)) as ours:
        assert np.abs(fast.reset(1).astype(int) - ours.reset(1)).max() <= 1
        lost = 0
        for action in rng.integers(4, size=100):
            expected, found = fast.step(action), ours.step(action)
            assert expected[1:] == found[1:]
            assert np.abs(expected.frame.astype(int) - found.frame).max() <= 1
            lost += found.life_lost
    assert lost


def test_the_ram_belongs_to_its_frame(collect):
    rows = everything(collect(env="Breakout", steps=200, envs=1))
    paddle = rows.frames[:, 0, 76, 5:-5] > 0
    middles = (paddle * np.arange(paddle.shape[1])).sum(axis=1) / paddle.sum(axis=1)
    address = rows.state["ram"][:, 72]

    def fit(lag):
        return np.corrcoef(middles[2:-2], np.roll(address, lag)[2:-2])[0, 1]

    assert fit(0) > max(0.99, fit(1), fit(-1))


def test_dmcontrol_gives_its_physics(collect):
    settings = {"env.frame_size": 32, "env.render_quality": "fast", "env.action_repeat": 1}
    rows = everything(collect(env="cartpole-swingup", steps=20, envs=1, settings=settings))
    names = {"position/slider", "velocity/slider", "angle/hinge_1", "velocity/hinge_1"}
    assert rows.state.keys() == names
    speeds = rows.state["velocity/slider"]
    moves = np.diff(rows.state["position/slider"])
    np.testing.assert_allclose(moves, 0.01 * (speeds[1:] + speeds[:-1]) / 2, atol=1e-6)


def test_a_runs_policy_plays(train, collect):
    settings = {"agent.eval_epsilon": 0, "agent.eval_noise": False, "env.frame_size": 40}
    run = train(env="Track", steps=210, settings=settings)
    rows = everything(collect(env=None, policy=run.directory, steps=50, envs=1))
    mixed = everything(collect(env=None, policy=run.directory, steps=50, envs=1, epsilon=0.5))
    saved, stack = SavedRun(run.directory), np.zeros((1, 4, 1, 40, 40), np.uint8)
    player = Player(saved.policy, 1, None)
    for frame, age, action in zip(rows.frames[:-1], rows.ages, rows.actions, strict=False):
        push(stack[0], frame)
        assert player.act(stack, np.array([age == 0]))[0] == action
    assert 0.1 < (rows.actions != mixed.actions).mean() < 0.8
    with pytest.raises(ConfigError, match=r"The policy plays with env\.id=Track"):
        collect(env="Catch", policy=run.directory)


def test_a_longer_dataset_repeats_no_game_of_a_shorter_one(collect):
    short, long = (everything(collect(steps=steps, envs=1)) for steps in (20, 21))
    assert not np.array_equal(short.frames[0], long.frames[0])


def test_a_failed_collector_changes_nothing(collect, monkeypatch):
    expected, calls = open_dataset(collect(steps=300, envs=2)).sha256, iter(range(99))
    next_part = dataset_collector.DatasetCollector.next_part

    def failing_once(self):
        if next(calls) == 1:
            raise RuntimeError("out of order")
        return next_part(self)

    monkeypatch.setattr(dataset_collector.DatasetCollector, "next_part", failing_once)
    assert open_dataset(collect(steps=300, envs=2)).sha256 == expected


def test_a_collector_that_fails_to_close_costs_no_dataset(collect, monkeypatch):
    monkeypatch.setattr(dataset_collector._Observed, "close", lambda _: 1 / 0)
    assert open_dataset(collect(steps=20, envs=1)).steps == 20


def test_a_failed_collection_leaves_nothing(collect, monkeypatch, tmp_path):
    monkeypatch.setattr(dataset_collector.parquet, "encode", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        collect(out=tmp_path / "data")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("placement", [{"collectors": 2}, {"collectors": 2, "address": "local"}])
def test_processes_and_ray_record_the_same_dataset(collect, placement):
    expected = open_dataset(collect(env="Boxing", steps=403)).sha256
    assert (
        open_dataset(collect(env="Boxing", steps=403, inline=False, **placement)).sha256 == expected
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "Track", "--steps", "0"], "--steps cannot be 0"),
        (["--steps", "5"], "No environment is named"),
        (["--env", "Track", "--steps", "5", "--epsilon", "0.1"], "--policy"),
        (["--env", "Track", "--steps", "5", "agent.n_step=3"], "only settings under env"),
        (["--env", "Track", "--steps", "5", "env.camera=1"], "env.camera does not apply"),
        (["--env", "Track", "--steps", "5", "--collectors", "6"], "--collectors 6 exceeds"),
    ],
)
def test_bad_arguments_get_one_message(cli, tmp_path, arguments, message):
    done = cli("collect", "--out", "data", "--inline", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not any(tmp_path.iterdir())


def test_a_dataset_is_never_overwritten(counted):
    with pytest.raises(ConfigError, match="not an empty directory"):
        rl_cluster.collect(env="Track", steps=5, out=counted, inline=True)


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 3] ^= 1
    file.write_bytes(data)


def edit(file):
    file.write_text(file.read_text().replace('"action_repeat": 1', '"action_repeat": 2'))


DAMAGE = {
    "flipped": ("env0001-000001.parquet", flip_a_byte),
    "cut": ("env0001-000001.parquet", lambda file: file.write_bytes(file.read_bytes()[:-9])),
    "missing": ("env0002-000000.parquet", lambda file: file.unlink()),
    "no manifest": ("_dataset.json", lambda file: file.unlink()),
    "cut manifest": ("_dataset.json", lambda file: file.write_bytes(file.read_bytes()[:200])),
    "a list": ("_dataset.json", lambda file: file.write_text("[]")),
    "edited": ("_dataset.json", edit),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_gets_one_message_before_any_work(cli, counted, tmp_path, kind):
    (name, damage), copy = DAMAGE[kind], shutil.copytree(counted, tmp_path / "copy")
    damage(copy / name)
    done = cli("pretrain", "spr", "--data", copy, "--updates", 1, "--out", "run", "--inline")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "is damaged" in done.stderr
    assert name in done.stderr
    assert not (tmp_path / "run").exists()


def test_a_manifest_that_an_editor_saved_again_is_the_same(counted, tmp_path):
    file = shutil.copytree(counted, tmp_path / "copy") / "_dataset.json"
    text = json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert open_dataset(file.parent).sha256 == open_dataset(counted).sha256
