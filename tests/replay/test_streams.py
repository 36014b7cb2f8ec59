"""Rollouts and pairs, against the naive model of replay."""

from collections import Counter

import numpy as np
import pytest

from naive_replay import FRAME_SHAPE, Stream, calls
from rl_replay import Shard, Streams
from rl_repr.experience import ClipSpec

ENVS = 5


def connect(*, ring, splits=(range(2), range(2, ENVS)), ending=0.2, seed=0):
    """Naive streams, the real ones over shards, and a function that plays into both."""
    rng = np.random.default_rng(seed)
    naive = [Stream(env, rng, ending) for env in range(ENVS)]
    layout = {"ring": ring, "frame_shape": FRAME_SHAPE, "clip": ClipSpec(1, 0, 1)}
    shards = {ids: Shard(ids, **layout) for ids in splits}

    def play(count, version=0):
        chunks = [stream.play(count, version) for stream in naive]
        for shard in shards.values():
            shard.insert(chunks)

    return naive, Streams(calls(shards), np.random.default_rng(1)), play


def places(naive, steps):
    """Each frame that one of `steps` acted on, with its environment, step and episode."""
    found = {}
    for stream in naive:
        for step in steps:
            episode, age = stream.place(step)
            found[episode.frames[age].tobytes()] = (stream.env_id, step, id(episode))
    return found


@pytest.mark.parametrize("seed", range(12))
def test_a_rollout_equals_the_naive_one_while_the_ring_wraps(seed):
    length, history = np.random.default_rng(seed).integers(1, 9, size=2).tolist()
    naive, streams, play = connect(ring=length + history, seed=seed)
    for version in range(6):
        play(length, version)
        steps = range(version * length, (version + 1) * length)
        rollout = streams.rollout(steps, history, repeat_first=seed % 2)

        bootstraps = []
        for env, place in np.ndindex(ENVS, length):
            clip = naive[env].clip(steps[place], ClipSpec(history, 0, 1, repeat_first=seed % 2))
            episode, age = naive[env].place(steps[place])
            np.testing.assert_array_equal(
                rollout.frames[rollout.histories[env, place]], clip.frames
            )
            for name in ("actions", "rewards", "terminal", "versions"):
                assert getattr(rollout, name)[env, place] == episode.steps[age][name]
            assert (rollout.extras["logits"][env, place] == episode.steps[age]["logits"]).all()
            cut = age == len(episode.steps) - 1 and not clip.terminal[0]
            assert rollout.cut[env, place] == cut
            bootstraps += [clip.bootstrap] * bool(cut)
        np.testing.assert_array_equal(rollout.frames[rollout.bootstraps], bootstraps)
        assert len({frame.tobytes() for frame in rollout.frames}) == len(rollout.frames)


@pytest.mark.parametrize("steps", [range(10), range(15, 25)], ids=["overwritten", "unplayed"])
def test_steps_that_are_not_stored_are_refused(steps):
    _, streams, play = connect(ring=12)
    play(10), play(10)
    with pytest.raises(IndexError):
        streams.rollout(steps, 1)


@pytest.mark.parametrize("window", [1, 4])
def test_the_pairs_are_all_those_within_an_episode_and_the_window_and_no_others(window):
    naive, streams, play = connect(ring=25)
    for _ in range(4):
        play(10)
    steps = range(20, 40)
    known = places(naive, steps)
    allowed = {
        (first, second)
        for first in known.values()
        for second in known.values()
        if first[2] == second[2] and 1 <= second[1] - first[1] <= window
    }
    pairs = streams.pairs(steps, count=8000, window=window)
    drawn = [(known[first.tobytes()], known[second.tobytes()]) for first, second in pairs]

    assert set(drawn) == allowed
    gaps = Counter(second[1] - first[1] for first, second in drawn)
    assert gaps == pytest.approx(dict.fromkeys(range(1, window + 1), 8000 / window), rel=0.1)


def test_episodes_of_one_step_pair_each_frame_with_itself():
    _, streams, play = connect(ring=10, ending=1)
    play(10)
    pairs = streams.pairs(range(10), count=50, window=4)
    np.testing.assert_array_equal(pairs[:, 0], pairs[:, 1])


def test_the_number_of_shards_does_not_change_the_pairs():
    def pairs(splits):
        _, streams, play = connect(ring=10, splits=splits)
        play(10)
        return streams.pairs(range(10), count=50, window=4)

    np.testing.assert_array_equal(pairs([range(ENVS)]), pairs([range(1), range(1, 3), range(3, 5)]))


def test_a_stretch_is_whole_rollouts_anywhere_in_what_is_stored():
    _, streams, _ = connect(ring=1)
    drawn = {streams.stretch(45, length=20, stride=10) for _ in range(100)}
    assert drawn == {range(20), range(10, 30), range(20, 40)}
    assert streams.stretch(7, length=20, stride=10) == range(7)
