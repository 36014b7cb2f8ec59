"""Stores some environments' steps, with each frame held once, and cuts clips from them."""

from collections.abc import Iterable, Sequence

import numpy as np
import safetensors.numpy
from numpy.typing import DTypeLike

from rl_replay import snapshot
from rl_repr.experience import NEXT_MASK, Chunk, Clips, ClipSpec


class Shard:
    """One ring buffer for each environment's *stream*, which is the sequence of all its steps.

    *Position* p in a stream is the frame that step p acted on. That is the frame stored with step p
    − 1, unless a reset came between. A game's first frame, its *opening*, is stored separately.

    Args:
        env_ids: The environments that this shard stores.
        ring: The number of steps kept for each environment.
    """

    def __init__(
        self,
        env_ids: range,
        *,
        ring: int,
        frame_shape: tuple[int, ...],
        clip: ClipSpec,
        frame_dtype: DTypeLike = np.uint8,
    ) -> None:
        self._env_ids = env_ids
        self._ring = ring
        self._clip = clip
        self._lengths = np.zeros(len(env_ids), np.int64)
        self._slot_count = len(env_ids) * ring
        # The last frame stays black, as padding. Untouched pages take no memory.
        self._frames = np.zeros((self._slot_count + 1, *frame_shape), frame_dtype)
        self._openings: dict[int, np.ndarray] = {}  # by slot
        self._has_opening = np.zeros(self._slot_count, bool)
        self._columns: dict[str, np.ndarray] = {}
        self._extras: dict[str, np.ndarray] = {}
        self._revised: set[str] = set()

    def insert(self, *deliveries: Iterable[Chunk]) -> None:
        """Store, from each collector's chunks, those of this shard's environments."""
        for chunks in deliveries:
            for chunk in chunks:
                if chunk.env_id in self._env_ids:
                    self._store(chunk)

    def fetch(
        self, envs: np.ndarray, steps: np.ndarray, horizon: int | None = None
    ) -> Clips[np.ndarray]:
        """Return the clips around [B] steps of [B] environments. `horizon` may shorten them."""
        clip = self._clip
        rows, steps = envs[:, None] - self._env_ids.start, steps[:, None]
        self._check_stored(rows, oldest=steps - clip.history, stop=steps + clip.steps)
        slots = self._slots(rows, steps + np.arange(clip.steps))
        ages = self._columns["ages"][slots]
        valid = ages == ages[:, :1] + np.arange(clip.steps)
        first, last = steps - ages[:, :1], steps + valid.sum(axis=1, keepdims=True)

        def frames(positions: np.ndarray) -> np.ndarray:
            return self._gather_frames(rows, positions, first=first, last=last)

        def column(values: np.ndarray) -> np.ndarray:
            values = values[slots]
            values[~valid] = 0
            return values

        stack = np.arange(1 - clip.history, 1) if clip.horizon else np.arange(0)
        later, masks = (
            np.minimum(last, steps + (horizon or clip.horizon)),
            self._extras.get(NEXT_MASK),
        )
        return Clips(
            frames=frames(steps + np.arange(1 - clip.history, 1 + clip.future)),
            bootstrap=frames(later + stack),
            actions=column(self._columns["actions"]),
            rewards=column(self._columns["rewards"]),
            terminal=column(self._columns["terminal"]),
            valid=valid,
            bootstrap_mask=None if masks is None else masks[self._slots(rows, later - 1)[:, 0]],
        )

    def records(self, steps: range) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return the [E, T, ...] columns and extras of the same T steps of every environment."""
        rows = np.arange(len(self._env_ids))[:, None]
        self._check_stored(rows, oldest=steps.start, stop=steps.stop)
        slots = self._slots(rows, np.arange(steps.start, steps.stop))
        return (
            {name: values[slots] for name, values in self._columns.items()},
            {name: values[slots] for name, values in self._extras.items()},
        )

    def lookup(
        self, envs: np.ndarray, steps: np.ndarray, names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Return those of the named columns and extras that exist, at [B, K] steps of [B] envs."""
        rows, stored = envs[:, None] - self._env_ids.start, self._columns | self._extras
        self._check_stored(rows, oldest=steps, stop=steps + 1)
        return {name: stored[name][self._slots(rows, steps)] for name in names if name in stored}

    def revise(self, envs: np.ndarray, steps: np.ndarray, values: np.ndarray, name: str) -> None:
        """Overwrite an extra of [B] steps. Of two values for one step, the later holds."""
        rows = envs - self._env_ids.start
        self._check_stored(rows, oldest=steps, stop=steps + 1)
        self._extras[name][self._slots(rows, steps)] = values
        self._revised.add(name)

    def frames(self, envs: np.ndarray, steps: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return the [B, C, H, W] frames that [B] steps acted on, or led to if `after` is set."""
        rows = envs - self._env_ids.start
        stored_with = steps - 1 + after
        self._check_stored(rows, oldest=stored_with, stop=steps + 1)
        frames = self._frames.take(self._slots(rows, stored_with), axis=0)
        slots = self._slots(rows, steps)
        for place in np.flatnonzero(self._has_opening[slots] & ~after):
            frames[place] = self._openings[slots[place]]
        return frames

    def export(self, env_id: int, steps: range) -> bytes:
        """Serialise those steps of one environment, for a checkpoint."""
        row = env_id - self._env_ids.start
        self._check_stored(np.array([row]), oldest=steps.start, stop=steps.stop)
        slots = self._slots(row, np.arange(steps.start, steps.stop))
        columns = {name: values[slots] for name, values in self._columns.items()}
        opened = np.flatnonzero(self._has_opening[slots]).tolist()
        chunk = Chunk(
            env_id=env_id,
            first_step=steps.start,
            version=columns.pop("versions"),
            frames=self._frames.take(slots, axis=0),
            openings={index: self._openings[slots[index]] for index in opened},
            extras={name: values[slots] for name, values in self._extras.items()},
            **columns,
        )
        return snapshot.encode(chunk)

    def is_revised(self) -> bool:
        """Whether steps may have changed since they were exported."""
        return bool(self._revised)

    def export_revised(self, env_id: int, steps: range) -> bytes:
        """Serialise only those extras of the steps that the learner overwrites."""
        slots = self._slots(env_id - self._env_ids.start, np.arange(steps.start, steps.stop))
        return safetensors.numpy.save({name: self._extras[name][slots] for name in self._revised})

    def restore_revised(self, env_id: int, first_step: int, exported: bytes) -> None:
        for name, values in safetensors.numpy.load(exported).items():
            steps = first_step + np.arange(len(values))
            self.revise(np.full(len(values), env_id), steps, values, name)

    def begin_at(self, steps: Sequence[int]) -> None:
        """Make an empty shard expect each of its streams from these [E] steps on."""
        self._lengths[:] = steps

    def restore(self, exported: bytes) -> None:
        """Store steps that any shard exported. Call this with the oldest steps first."""
        chunk = snapshot.decode(exported, self._frames.dtype)
        # The oldest piece may begin with steps that had left the ring by the time of a checkpoint.
        self._store(chunk.since(int(self._lengths[chunk.env_id - self._env_ids.start])))

    def _store(self, chunk: Chunk) -> None:
        row, count = chunk.env_id - self._env_ids.start, len(chunk.actions)
        if chunk.first_step != self._lengths[row] or count > self._ring:
            raise ValueError(
                f"Environment {chunk.env_id} sent {count} steps from step {chunk.first_step}; "
                f"replay expects at most {self._ring}, from step {self._lengths[row]}."
            )
        slots = self._slots(row, chunk.first_step + np.arange(count))
        self._frames[slots] = chunk.frames
        columns = {
            "actions": chunk.actions,
            "rewards": chunk.rewards,
            "terminal": chunk.terminal,
            "ages": chunk.ages,
            "versions": np.full(count, chunk.version, np.int32),
        }
        for stored, arrived in ((self._columns, columns), (self._extras, chunk.extras)):
            for name, values in arrived.items():
                if name not in stored:
                    stored[name] = np.zeros((self._slot_count, *values.shape[1:]), values.dtype)
                stored[name][slots] = values

        for slot in slots[self._has_opening[slots]]:
            del self._openings[slot]
        self._has_opening[slots] = False
        for index, frame in chunk.openings.items():
            # Copy it, since the original may keep a whole chunk alive in Ray's object store.
            self._openings[slots[index]] = frame.copy()
            self._has_opening[slots[index]] = True
        self._lengths[row] += count

    def _gather_frames(
        self, rows: np.ndarray, positions: np.ndarray, *, first: np.ndarray, last: np.ndarray
    ) -> np.ndarray:
        """Gather [B, L, C, H, W] frames at [B, L] positions, padded outside `first` to `last`."""
        if self._clip.repeat_first:
            positions = np.maximum(positions, first)
        inside = (positions >= first) & (positions <= last)
        frames = self._frames.take(np.where(inside, self._slots(rows, positions - 1), -1), axis=0)
        slots = self._slots(rows, positions)
        for clip, place in np.argwhere((positions == first) & self._has_opening[slots]):
            frames[clip, place] = self._openings[slots[clip, place]]
        return frames

    def _check_stored(
        self, rows: np.ndarray, *, oldest: np.ndarray | int, stop: np.ndarray | int
    ) -> None:
        lengths = self._lengths[rows]
        if ((np.maximum(oldest, 0) < lengths - self._ring) | (stop > lengths)).any():
            raise IndexError("A requested clip is overwritten, or is not yet stored whole.")

    def _slots(self, rows: np.ndarray | int, steps: np.ndarray) -> np.ndarray:
        return rows * self._ring + steps % self._ring
