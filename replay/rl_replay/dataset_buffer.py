"""Streaming a dataset of any size through a buffer of one size."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import numpy as np

from rl_replay.shard import Shard
from rl_replay.streams import Streams
from rl_repr.compute.seeding import stream
from rl_repr.config import RunConfig
from rl_repr.datasets import Dataset, Rows, Split, split_of
from rl_repr.errors import ConfigError
from rl_repr.experience import Chunk, Clips, ClipSpec

_PIECE = 128  # rows, which is also the length of a rollout in TempAl's paper


class DatasetBuffer:
    """Holds pieces from all over a dataset, and draws uniformly from them.

    The pieces come in a new random order in each pass, and the oldest is replaced as soon as the
    updates have drawn as many steps as it has. What is held and drawn follows from the seed and
    the update's number alone, so there is no state to save.
    """

    def __init__(self, config: RunConfig, dataset: Dataset) -> None:
        assert config.data is not None
        self._dataset, self._seed, self._batch = dataset, config.seed, config.agent.batch_size
        self._hold_out, self._pieces = config.data.hold_out, -(-len(dataset) // _PIECE)
        slots = range(min(config.data.buffer_steps // _PIECE, self._pieces))
        repeat_first = config.env.padding == "repeat"
        self._clip = clip = ClipSpec(
            config.env.frame_stack, max(config.future_frames, 1), 0, repeat_first
        )
        # To the shard, each slot is an environment that has played one piece and its margins.
        self._length = clip.history + _PIECE + clip.future
        layout = {"frame_shape": dataset.spec.stored_shape, "frame_dtype": dataset.spec.frame_dtype}
        self._shard = Shard(slots, ring=self._length, clip=clip, **layout)  # type: ignore[arg-type]
        self._held = np.full(len(slots), -1)
        self._drawable = np.zeros((len(slots), _PIECE), bool)
        self._order: tuple[int, np.ndarray] = (-1, np.zeros(0))

    def advance(self, update: int) -> None:
        """Hold the pieces of that update, and seed its draws."""
        self._rng, slots = stream(self._seed, "dataset batches", update), len(self._held)
        streams = slots < self._pieces
        oldest = update // max(_PIECE // self._batch, 1) if streams else 0
        turns = oldest + (np.arange(slots) - oldest) % slots
        for turn in np.sort(turns[turns != self._held]).tolist():
            self._load(turn % slots, self._piece(turn) if streams else turn)
        self._held = turns

    def clips(self) -> Clips[np.ndarray]:
        if not len(drawable := np.flatnonzero(self._drawable)):
            raise ConfigError(
                "All the steps in memory belong to test games. Raise data.buffer_steps, or set "
                "data.hold_out=false."
            )
        slots, steps = np.divmod(self._rng.choice(drawable, self._batch), _PIECE)
        return self._shard.fetch(slots, steps + self._clip.history)

    def pairs(self, *, count: int, window: int) -> np.ndarray:
        """As `Streams.pairs`. A pair lies within one piece."""
        streams = Streams({range(len(self._held)): self._call}, self._rng)
        start = self._clip.history
        return streams.pairs(range(start, start + _PIECE), count=count, window=window)

    def state(self) -> dict[str, Any]:
        return {"rng": None}

    def restore(self, state: Mapping[str, Any], emptied_at: np.ndarray | None = None) -> None:
        """`advance` does all that is needed."""

    def _piece(self, turn: int) -> int:
        epoch, place = divmod(turn, self._pieces)
        if self._order[0] != epoch:
            self._order = epoch, stream(self._seed, "pieces", epoch).permutation(self._pieces)
        return int(self._order[1][place])

    def _load(self, slot: int, piece: int) -> None:
        start = piece * _PIECE - self._clip.history
        rows = self._padded(start, start + self._length + 1)
        # A final frame's row counts as a step that no clip can start from or reach.
        usable = ~rows.last & ~(self._hold_out & (split_of(rows.games) == Split.TEST))
        steps, lengths = rows[:-1], np.full(len(self._held), self._length)
        ages, lengths[slot] = np.where(usable[:-1], steps.ages, 0), 0
        columns = steps.actions, steps.rewards, steps.terminal, ages
        self._shard.begin_at(lengths.tolist())
        self._shard.insert([Chunk(slot, 0, 0, rows.frames[1:], {}, *columns)])
        self._drawable[slot] = usable[self._clip.history :][:_PIECE]

    def _padded(self, start: int, stop: int) -> Rows:
        """Beyond the dataset's ends, every row is a final one."""
        wanted = np.arange(start, stop)
        inside = wanted.clip(0, len(self._dataset) - 1)
        rows = self._dataset.read(inside[0], inside[-1] + 1)
        if len(rows) == len(wanted):
            return rows
        rows = rows[inside - inside[0]]
        return replace(rows, last=rows.last | (inside != wanted))

    def _call(self, method: str, *args: Any) -> Future:
        done: Future = Future()
        done.set_result(getattr(self._shard, method)(*args))
        return done
