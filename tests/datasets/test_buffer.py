"""The buffer serves true clips and pairs, evenly, from a bounded part of the dataset."""

from collections import Counter

import numpy as np
import pytest

import counting
from rl_replay.dataset_buffer import DatasetBuffer
from rl_repr.datasets import Split, open_dataset, split_of
from rl_repr.recipes.on_a_dataset import dataset_of
from rl_repr.recipes.resolution import resolve


@pytest.fixture(scope="module")
def data(collect):
    return collect(env=counting.ID, steps=1500, envs=2, settings=counting.SETTINGS)


def buffer_of(data, **settings):
    given = {"data.path": data, "steps": 1, "data.buffer_steps": 384, "agent.batch_size": 64}
    config = resolve("spr", settings=given | settings)
    return DatasetBuffer(config, dataset_of(config))


def batches(buffer, updates):
    for update in updates:
        buffer.advance(update)
        yield buffer.clips()


@pytest.mark.parametrize("padding", ["black", "repeat"])
def test_a_clip_is_a_stretch_of_one_episode(data, padding):
    for clips in batches(buffer_of(data, **{"env.padding": padding}), range(40)):
        tags, times, last_actions, _ = counting.read(clips.frames)
        now, offsets = times[:, 3:4], np.arange(-3, 6)
        begun = offsets >= -(now % 7)
        inside = begun & np.pad(clips.valid, [(0, 0), (4, 0)], constant_values=True)
        assert (times == now + offsets)[inside].all()
        assert (tags == tags[:, 3:4])[inside].all()
        assert (times == (now - now % 7) * (padding == "repeat"))[~begun].all()
        assert clips.valid[:, 0].all()
        assert not clips.valid[now % 7 + np.arange(5) >= 7].any()
        assert (clips.actions == last_actions[:, 4:])[clips.valid].all()
        assert (clips.rewards == 10 * times[:, 4:] + clips.actions)[clips.valid].all()


@pytest.mark.parametrize("buffer_steps", [384, 8192])
@pytest.mark.parametrize("hold_out", [True, False])
def test_every_step_but_the_test_games_is_drawn_about_equally(data, buffer_steps, hold_out):
    dataset = open_dataset(data)
    rows = dataset.read(0, len(dataset))
    usable = ~rows.last & ~(hold_out & (split_of(rows.games) == Split.TEST))
    expected = Counter(map(bytes, rows.frames[usable]))
    buffer = buffer_of(data, **{"data.hold_out": hold_out, "data.buffer_steps": buffer_steps})
    drawn = Counter(bytes(x) for clips in batches(buffer, range(600)) for x in clips.frames[:, 3])
    shares = np.array([drawn[frame] / count for frame, count in expected.items()])
    assert drawn.keys() == expected.keys()
    assert shares.std() < 1.3 * np.sqrt(shares.mean())  # as a Poisson count, nearly


def test_pairs_lie_within_one_episode_of_a_training_game(data):
    dataset, buffer = open_dataset(data), buffer_of(data)
    rows = dataset.read(0, len(dataset))
    allowed = set(map(bytes, rows.frames[split_of(rows.games) != Split.TEST]))
    for update in range(30):
        buffer.advance(update)
        pairs = buffer.pairs(count=50, window=3)
        tags, times, _, lives = counting.read(pairs)
        assert set(times[:, 1] - times[:, 0]) == {1, 2, 3}
        assert not np.diff([tags, lives]).any()
        assert set(map(bytes, pairs.reshape(100, -1))) <= allowed


def test_a_batch_follows_from_its_number_alone(data):
    *_, streamed = batches(buffer_of(data), range(38))
    [jumped] = batches(buffer_of(data), [37])
    [other] = batches(buffer_of(data, seed=1), [37])
    assert np.array_equal(streamed.frames, jumped.frames)
    assert not np.array_equal(streamed.frames, other.frames)


def test_only_a_piece_is_read_at_a_time(data, monkeypatch):
    buffer, sizes = buffer_of(data), []
    read = buffer._dataset.read
    monkeypatch.setattr(buffer._dataset, "read", lambda a, b: sizes.append(b - a) or read(a, b))
    assert len(list(batches(buffer, range(21)))) == 21
    assert len(sizes) == 3 + 10
    assert max(sizes) == 4 + 128 + 5 + 1
