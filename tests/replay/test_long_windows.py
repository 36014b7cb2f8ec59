"""Long windows, against a plain list of each environment's rows."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from naive_replay import FRAME_SHAPE, Stream, calls
from rl_replay import Shard, WindowedStreams
from rl_repr.experience import (
    MASK,
    NEXT_MASK,
    ClipSpec,
    WindowSpec,
    frame_with_vector,
    record_dtype,
)

ENVS = 4
ONE_SHARD, THREE_SHARDS = (range(ENVS),), (range(1), range(1, 3), range(3, ENVS))
STATE = ("h", "z")


def mask_of(frame):
    return frame.ravel() % 2 == 0


def vector_of(frame):
    return frame.ravel()[:2] / np.float32(7)


def state_of(frame):
    """What a policy stores when it acts on that frame."""
    return {"h": (frame.ravel()[:3] / 7).astype(np.float16), "z": frame[:, 0]}


class Replay:
    """Naive streams and the real thing, with rings no larger than `capacity` needs.

    Args:
        rich: Frames come with vectors, and steps with masks.
        ahead: The steps that shards may hold beyond the lengths that are asked for.
    """

    def __init__(self, capacity=40, *, ending=0.2, seed=0, rich=False, ahead=0, splits=None):
        rng = np.random.default_rng(seed)
        self.naive = [Stream(env, rng, ending) for env in range(ENVS)]
        self.capacity, self.rich, self.ring = capacity, rich, capacity + 1 + ahead
        self.connect(splits or THREE_SHARDS, seed=1)

    def connect(self, splits, seed):
        layout = {"ring": self.ring, "clip": ClipSpec(1, 0, 1), "frame_shape": FRAME_SHAPE}
        if self.rich:
            layout |= {"frame_shape": (), "frame_dtype": record_dtype(FRAME_SHAPE, 2)}
        self.shards = {ids: Shard(ids, **layout) for ids in splits}
        self.streams = WindowedStreams(calls(self.shards), np.random.default_rng(seed))

    @property
    def lengths(self):
        return np.array([len(stream) for stream in self.naive])

    def play(self, counts):
        counts = np.broadcast_to(counts, ENVS)
        chunks = [self._chunk(*pair) for pair in zip(self.naive, counts, strict=True)]
        for shard in self.shards.values():
            shard.insert(chunks)
        return self

    def sample(self, spec, lengths=None):
        lengths = self.lengths if lengths is None else lengths
        return self.streams.windows(spec, lengths, self.capacity)

    def resume(self, splits):
        """Move everything to new objects, as a checkpoint does."""
        state, old, lengths = self.streams.state(), self.shards, self.lengths
        oldest = np.maximum(lengths - self.ring, 0)
        pieces = {
            env: shard.export(env, range(oldest[env], lengths[env]))
            for ids, shard in old.items()
            for env in ids
        }
        self.connect(splits, seed=2)
        self.streams.restore(state)
        for ids, shard in self.shards.items():
            shard.begin_at(oldest[ids])
            for env in ids:
                shard.restore(pieces[env])

    def rows(self, env, start, count):
        """Up to `count` rows, from the frame that step `start` acted on."""
        rows, stream = [], self.naive[env]
        for step in range(start, min(start + count, len(stream))):
            episode, age = stream.place(step)
            rows.append(_row(episode, age, step, last=False))
            if step + 1 < len(stream) and stream.place(step + 1)[0] is not episode:
                rows.append(_row(episode, age + 1, step, last=True))
        return rows[:count]

    def check(self, windows, places):
        length = windows.first.shape[1]
        rows = [self.rows(env, start, length) for env, start in starts(places)]
        found = windows._asdict() | {"steps": places.steps}
        for name in rows[0][0].keys() - (set() if self.rich else {"masks", "vectors"}):
            expected = np.array([[row[name] for row in window] for window in rows])
            assert_array_equal(found[name], expected, err_msg=name, strict=True)
        assert_array_equal(places.last, windows.last)
        if not self.rich:
            assert windows.masks is windows.vectors is None

    def _chunk(self, stream, count):
        chunk = stream.play(count)
        seen = [episode.frames[age] for episode, age in map(stream.place, range(len(stream)))]
        seen = seen[chunk.first_step :]
        extras = {name: np.stack([state_of(frame)[name] for frame in seen]) for name in STATE}
        if not self.rich:
            return replace(chunk, extras=extras)
        for name, frames in ((MASK, seen), (NEXT_MASK, chunk.frames)):
            extras[name] = np.stack([mask_of(frame) for frame in frames])
        return replace(
            chunk,
            extras=extras,
            frames=np.stack([_record(frame) for frame in chunk.frames]),
            openings={index: _record(frame) for index, frame in chunk.openings.items()},
        )


def _record(frame):
    return frame_with_vector(frame, vector_of(frame))


def _row(episode, index, step, *, last):
    """An episode's frame, and what led to it."""
    frame, nothing = episode.frames[index], {"actions": 0, "rewards": np.float32(0)}
    arrival = episode.steps[index - 1] if index else nothing | {"terminal": False}
    row = {name: arrival[name] for name in ("actions", "rewards", "terminal")}
    row |= {"frames": frame, "masks": mask_of(frame), "vectors": vector_of(frame)}
    return row | {"first": index == 0, "last": last, "steps": step}


def starts(places):
    return list(zip(places.envs.tolist(), places.steps[:, 0].tolist(), strict=True))


def assert_same(actual, expected):
    np.testing.assert_equal(*([part._asdict() for part in batch] for batch in (actual, expected)))


@pytest.mark.parametrize("rich", [False, True], ids=["images", "records and masks"])
@pytest.mark.parametrize("across", [False, True], ids=["within", "across"])
@pytest.mark.parametrize(("ending", "length"), [(0, 5), (0.1, 9), (0.3, 2), (0.5, 6), (1, 7)])
def test_windows_equal_the_naive_rows_while_the_ring_wraps(ending, length, across, rich):
    replay = Replay(2 * length, ending=ending, seed=length, rich=rich)
    rng = np.random.default_rng(length)
    for _ in range(5):
        replay.play(rng.integers(length, 2 * length, size=ENVS))
        windows, places = replay.sample(WindowSpec(24, length, across, extras=STATE))
        assert windows.frames.shape == (24, length, *FRAME_SHAPE)
        replay.check(windows, places)
        for name in STATE:
            stored = np.stack([state_of(frame)[name] for frame in windows.frames[:, 0]])
            assert_array_equal(windows.extras[name], stored, strict=True)


def test_every_kind_of_end_gives_the_final_frame_a_row():
    windows, _ = Replay(ending=0.3).play(40).sample(WindowSpec(50, 10, across_episodes=True))
    assert_array_equal(windows.last[:, :-1], windows.first[:, 1:])
    same_frame = (windows.frames[:, :-1] == windows.frames[:, 1:]).all(axis=(2, 3, 4))
    ends = windows.last[:, :-1]
    kinds = set(zip(windows.terminal[:, :-1][ends], same_frame[ends], strict=True))
    assert kinds == {(True, False), (False, False), (True, True)}  # over, a time limit, a lost life


@pytest.mark.parametrize("across", [False, True], ids=["within", "across"])
def test_starts_are_uniform_over_those_allowed_and_no_others(across):
    replay, length = Replay(20).play(15).play(15), 5
    allowed, short = set(), set()
    for env, stream in enumerate(replay.naive):
        for step in range(30 - 20, 30 - length + 1):
            episode, age = stream.place(step)
            if across or age + length <= len(episode.frames):
                allowed.add((env, step))
            elif age == 0:
                short.add((env, step))
    assert across or short
    allowed |= short

    drawn = Counter(starts(replay.sample(WindowSpec(300 * len(allowed), length, across))[1]))
    assert drawn == pytest.approx(dict.fromkeys(allowed, 300), rel=0.25)


@pytest.mark.parametrize("across", [False, True], ids=["within", "across"])
def test_steps_that_arrive_early_change_nothing(across):
    early, timely = (Replay(12, ahead=9, rich=True).play(12).play([9, 9, 8, 8]) for _ in range(2))
    lengths, spec = timely.lengths, WindowSpec(200, 5, across, newest_first=across, extras=STATE)
    windows, places = early.play(9).sample(spec, lengths)
    assert (places.steps < lengths[places.envs, None]).all()
    assert_same((windows, places), timely.sample(spec))


def test_there_is_no_window_until_every_stream_can_fill_one():
    replay, spec = Replay().play([5, 5, 5, 4]), WindowSpec(20, 5)
    with pytest.raises(LookupError, match="no whole window"):
        replay.sample(spec)
    windows, places = replay.play(1).sample(spec, np.full(ENVS, 5))
    assert not places.steps[:, 0].any()
    replay.check(windows, places)


@pytest.mark.parametrize(
    "spec",
    [WindowSpec(9, 4, extras=STATE), WindowSpec(9, 4, True, True, STATE)],
    ids=["within", "newest first"],
)
def test_the_number_of_shards_changes_nothing(spec):
    one, three = (Replay(12, rich=True, splits=splits) for splits in (ONE_SHARD, THREE_SHARDS))
    for number in range(5):
        batches = [replay.play(6).sample(spec) for replay in (one, three)]
        assert_same(*batches)
        for replay, (_, places) in zip((one, three), batches, strict=True):
            replay.streams.revise(places, new_states(9, 3, seed=number))


def newest(count, length=5):
    return WindowSpec(count, length, across_episodes=True, newest_first=True)


def test_new_windows_come_once_each_and_the_longest_waiting_first():
    replay = Replay(ending=0).play([14, 10, 9, 5])
    assert starts(replay.sample(newest(3))[1]) == [(0, 0), (1, 0), (2, 0)]
    assert starts(replay.sample(newest(2))[1]) == [(3, 0), (0, 5)]
    batch = replay.sample(newest(400))
    replay.check(*batch)
    queued, *random = starts(batch[1])
    assert queued == (1, 5)
    assert len(set(random)) == 10 + 6 + 5 + 1
    assert starts(replay.play(1).sample(newest(2))[1]) == [(2, 5), (0, 10)]


def test_new_windows_pass_over_steps_that_were_overwritten():
    replay = Replay(12, ending=0).play(10).play(10).play(10)
    expected = [(env, step) for step in (18, 23) for env in range(ENVS)]
    assert starts(replay.sample(newest(8))[1]) == expected


@pytest.mark.parametrize("ending", [0, 0.2, 1])
def test_new_windows_neither_overlap_nor_leave_steps_out(ending):
    # Final frames take rows too, so a window may hold fewer steps than rows.
    replay, served = Replay(ending=ending).play(40), [[] for _ in range(ENVS)]
    for _ in range(4):
        windows, places = replay.sample(newest(5, length=6))
        replay.check(windows, places)
        for env, steps, last in zip(*places, strict=True):
            served[env] += steps[~last].tolist()
    assert all(served)
    assert served == [list(range(len(steps))) for steps in served]


def new_states(count, rows, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "h": rng.normal(size=(count, rows, 3)).astype(np.float16),
        "z": rng.integers(256, size=(count, rows, 2, 3), dtype=np.uint8),
    }


@pytest.mark.parametrize("resumes", [False, True], ids=["at once", "after a checkpoint"])
@pytest.mark.parametrize("rows", [5, 2])
def test_later_windows_carry_the_revised_extras(rows, resumes):
    replay, spec = Replay(20, ending=0.3).play(15).play(15), WindowSpec(8, 6, True, extras=STATE)
    revised, final_frames = {}, 0
    for number in range(2):
        places, values = replay.sample(spec)[1], new_states(8, rows, seed=number)
        replay.streams.revise(places, values)
        for window, (env, start) in enumerate(starts(places)):
            for place, row in enumerate(replay.rows(env, start, 6)[-rows:]):
                final_frames += row["last"]
                if not row["last"]:
                    revised[env, row["steps"]] = {x: values[x][window, place] for x in STATE}
    assert final_frames
    if resumes:
        replay.resume(ONE_SHARD)

    windows, places = replay.sample(replace(spec, count=800, length=1))
    assert set(starts(places)) > revised.keys()
    pairs = zip(starts(places), windows.frames[:, 0], strict=True)
    expected = [revised.get(start, state_of(frame)) for start, frame in pairs]
    for name in STATE:
        assert_array_equal(windows.extras[name], np.stack([x[name] for x in expected]), strict=True)


def test_a_restored_replay_goes_on_as_the_original_does():
    original, resumed = (Replay(30, rich=True).play(20).play(20) for _ in range(2))
    spec = replace(newest(7), extras=STATE)
    original.sample(spec), resumed.sample(spec)
    resumed.resume(ONE_SHARD)
    for _ in range(6):  # long enough to empty the queue, and so to draw random windows
        assert_same(resumed.play(2).sample(spec), original.play(2).sample(spec))


def test_a_saved_state_stays_as_it_was_when_sampling_goes_on():
    replay = Replay().play(10)
    state, batch = replay.streams.state(), replay.sample(newest(20))
    replay.streams.restore(state)
    assert_same(replay.sample(newest(20)), batch)


@pytest.mark.parametrize("spec", [WindowSpec(300, 5), newest(300)], ids=["within", "newest first"])
def test_a_replay_that_was_not_saved_serves_only_what_came_after(spec):
    replay = Replay(ending=1, rich=True).play([21, 21, 20, 20])
    replay.sample(newest(2))
    state, emptied_at = replay.streams.state(), replay.lengths
    replay.connect(THREE_SHARDS, seed=2)
    replay.streams.restore(state, emptied_at)
    for ids, shard in replay.shards.items():
        shard.begin_at(emptied_at[ids])
    for stream in replay.naive:
        stream._episode.after_reset = True  # a resumed run resets its environments

    with pytest.raises(LookupError):
        replay.play(4).sample(spec)
    windows, places = replay.play(3).sample(spec)
    replay.check(windows, places)
    assert set(starts(places)) == {(env, emptied_at[env] + k) for env, k in np.ndindex(ENVS, 3)}
