"""Replay against a naive model, over random experience and random shapes."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from naive_replay import FRAME_SHAPE, NaiveIndex, Stream, assert_same_clips, connect, naive_clips
from rl_replay import PriorityIndex, Shard, ShardedReplay
from rl_repr.experience import ClipSpec

CLIP = ClipSpec(history=2, future=0, horizon=3)


def random_clip_spec(rng):
    return ClipSpec(*rng.integers([1, 0, 1], [6, 7, 7]).tolist(), repeat_first=rng.random() < 0.3)


def random_streams(rng, env_ids):
    """From episodes of a single step to one that never ends."""
    return {env: Stream(env, rng, rng.choice([0, 0.05, 0.2, 0.5, 1])) for env in env_ids}


def random_split(rng, envs, parts):
    edges = [0, *sorted(rng.choice(range(1, envs), parts - 1, replace=False)), envs]
    return [range(start, stop) for start, stop in pairwise(edges)]


def make_shard(env_ids=range(1), ring=10, clip=CLIP):
    return Shard(env_ids, ring=ring, frame_shape=FRAME_SHAPE, clip=clip)


@pytest.mark.parametrize("seed", range(40))
def test_a_shard_serves_every_stored_clip_as_the_naive_model_does(seed):
    rng = np.random.default_rng(seed)
    clip = random_clip_spec(rng)
    ring = clip.history + clip.steps + rng.integers(12)
    env_ids = range(first := rng.integers(3), first + rng.integers(1, 4))
    shard, streams = make_shard(env_ids, ring, clip), random_streams(rng, env_ids)

    shard.insert([stream.play(ring) for stream in streams.values()])
    while min(map(len, streams.values())) < 5 * ring:
        stored = [
            (env, step)
            for env, stream in streams.items()
            for step in range(len(stream) - clip.steps + 1)
            if max(step - clip.history, 0) >= len(stream) - ring
        ]
        envs, steps = rng.permutation(stored).T
        assert_same_clips(shard.fetch(envs, steps), naive_clips(streams, envs, steps, clip))
        version = rng.integers(1, 1000)
        shard.insert([stream.play(rng.integers(ring) + 1, version) for stream in streams.values()])


@pytest.mark.parametrize("seed", range(40))
def test_the_index_draws_and_weights_as_the_naive_model_does(seed):
    rng = np.random.default_rng(seed)
    envs, clip_steps = rng.integers(1, [5, 7])
    capacity = clip_steps + rng.integers(40)
    shape = {"capacity": capacity, "clip_steps": clip_steps, "exponent": rng.choice([0, 0.5, 1])}
    index = PriorityIndex(envs=envs, rng=np.random.default_rng(seed), **shape)
    model = NaiveIndex(rng=np.random.default_rng(seed), **shape)

    lengths, pending = np.full(envs, clip_steps), []
    for _ in range(30):
        index.advance(lengths)
        model.advance(lengths)
        count, beta = rng.integers(1, 20), rng.random()
        draw = index.draw(count, beta)
        expected_envs, expected_steps, expected_weights = model.draw(count, beta)
        np.testing.assert_array_equal(draw.envs, expected_envs)
        np.testing.assert_array_equal(draw.steps, expected_steps)
        np.testing.assert_allclose(draw.weights, expected_weights, rtol=1e-6)

        # Updates come late and out of order; some after their steps have left, some as NaN.
        pending.append(draw)
        while pending and rng.random() < 0.5:
            late = pending.pop(rng.integers(len(pending)))
            by_step = rng.lognormal(size=(envs, capacity)).astype(np.float32)
            by_step[rng.random(by_step.shape) < 0.1] = np.nan
            for each in (index, model):
                each.update(late, by_step[late.envs, late.steps % capacity])
        lengths += rng.integers(rng.choice([2, 6, 2 * capacity]), size=envs)


@pytest.mark.parametrize("seed", range(15))
def test_batches_are_right_and_identical_at_any_shard_count(seed):
    rng = np.random.default_rng(seed)
    envs, clip, most_steps = 5, random_clip_spec(rng), 6
    capacity = clip.steps + rng.integers(10)
    ring = capacity + clip.history + most_steps
    streams = random_streams(rng, range(envs))
    shards, replays = [], []
    for count in range(1, envs + 1):
        own = {ids: make_shard(ids, ring, clip) for ids in random_split(rng, envs, count)}
        index = PriorityIndex(
            envs=envs,
            capacity=capacity,
            clip_steps=clip.steps,
            exponent=0.5,
            rng=np.random.default_rng(seed),
        )
        shards += own.values()
        replays.append(connect(index, own))

    def collect(counts):
        chunks = [streams[env].play(count) for env, count in enumerate(counts)]
        for shard in shards:
            shard.insert(chunks[:2], chunks[2:])

    collect([clip.steps] * envs)
    for _ in range(12):
        lengths = np.array([len(stream) for stream in streams.values()])
        collect(rng.integers(1, most_steps + 1, envs))  # a round arrives early, as under lag
        size, block = rng.integers(1, [8, 4])
        priorities, expected = rng.lognormal(size=size), None
        for replay in replays:
            replay.advance(lengths)
            draws = [replay.draw(size, beta=0.5) for _ in range(block)]
            expected = expected or [
                (draw, naive_clips(streams, draw.envs, draw.steps, clip)) for draw in draws
            ]
            for draw, clips, (one_shard_draw, right_clips) in zip(
                draws, replay.fetch(draws)(), expected, strict=True
            ):
                np.testing.assert_equal(vars(draw), vars(one_shard_draw))
                assert_same_clips(clips, right_clips)
                replay.update(draw, priorities)


def test_read_only_clips_reach_the_learner_as_writeable_copies():
    stream, shard = Stream(0, np.random.default_rng(0)), make_shard()
    shard.insert([stream.play(8)])
    index = PriorityIndex(
        envs=1, capacity=8, clip_steps=3, exponent=0, rng=np.random.default_rng(0)
    )
    index.advance(np.array([8]))

    def fetch(_method, *request):
        clips = shard.fetch(*request)
        clips.map(lambda array: array.setflags(write=False))
        return SimpleNamespace(result=lambda: clips)

    draw = index.draw(4, beta=1)
    (clips,) = ShardedReplay(index, {range(1): fetch}).fetch([draw])()
    assert clips.frames.flags.writeable
    assert_same_clips(clips, naive_clips([stream], draw.envs, draw.steps, CLIP))


def test_changing_a_chunk_or_a_batch_leaves_stored_steps_untouched():
    stream, twin = (Stream(0, np.random.default_rng(0), ending=0.5) for _ in range(2))
    shard, chunk = make_shard(), stream.play(10)
    twin.play(10)
    envs, steps = np.zeros(8, int), np.arange(8)

    shard.insert([chunk])
    for array in (chunk.frames, chunk.rewards, *chunk.openings.values()):
        array.fill(0)
    shard.fetch(envs, steps).map(lambda array: array.fill(1))

    assert_same_clips(shard.fetch(envs, steps), naive_clips([twin], envs, steps, CLIP))


def test_a_chunk_delivered_twice_is_refused_and_changes_nothing():
    stream, shard = Stream(0, np.random.default_rng(0)), make_shard()
    chunk = stream.play(4)
    shard.insert([chunk])

    with pytest.raises(ValueError, match=r"4 steps from step 0.*from step 4"):
        shard.insert([chunk])

    shard.insert([stream.play(4)])
    envs, steps = np.zeros(6, int), np.arange(6)
    assert_same_clips(shard.fetch(envs, steps), naive_clips([stream], envs, steps, CLIP))


def test_a_chunk_after_a_gap_is_refused():
    stream = Stream(0, np.random.default_rng(0))
    stream.play(4)
    with pytest.raises(ValueError, match=r"from step 4.*from step 0"):
        make_shard().insert([stream.play(4)])


def test_a_chunk_longer_than_the_ring_is_refused():
    with pytest.raises(ValueError, match=r"11 steps.*at most 10"):
        make_shard(ring=10).insert([Stream(0, np.random.default_rng(0)).play(11)])


@pytest.mark.parametrize(("served", "refused"), [(8, 7), (13, 14)], ids=["oldest", "newest"])
def test_a_clip_that_spans_the_write_position_is_refused(served, refused):
    # The ring holds steps 6 to 15. Step 8's stack starts with the frame stored with step 6, and
    # step 13's three steps end with step 15.
    stream, shard = Stream(0, np.random.default_rng(0)), make_shard(ring=10)
    shard.insert([stream.play(8), stream.play(8)])
    envs, steps = np.array([0]), np.array([served])

    assert_same_clips(shard.fetch(envs, steps), naive_clips([stream], envs, steps, CLIP))
    with pytest.raises(IndexError, match="overwritten, or is not yet stored"):
        shard.fetch(envs, np.array([refused]))
