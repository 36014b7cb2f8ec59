"""Replay's files in a checkpoint. Steps that the last checkpoint holds are not written again."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rl_cluster.driver.workers import Workers
from rl_cluster.runtimes.base import Future, Worker
from rl_repr.config import RunConfig
from rl_repr.runs.checkpoint import Checkpoint, Shared

# Replay travels in pieces of this size before compression, a few at a time.
_PIECE_BYTES = 16 * 2**20
_IN_FLIGHT = 4
# A stream's last piece is written again if it is smaller, or frequent saves would leave a swarm.
_LEAST_PIECE_BYTES = 2 * 2**20


class _Piece(NamedTuple):
    name: str
    steps: range
    file: Shared
    stamp: tuple[int, int] | None


class Written:
    """The pieces of a checkpoint that is known to be whole now, by their environments."""

    def __init__(self, config: RunConfig, saved: Checkpoint) -> None:
        starts = defaultdict[int, dict[int, str]](dict)
        for name, env_id, start in _listed(saved, "replay"):
            starts[env_id][start] = name
        self._pieces, lengths = defaultdict(list), config.stream_lengths(saved.state["steps"])
        for env_id, names in starts.items():
            for start, stop in pairwise([*names, int(lengths[env_id])]):
                file = Shared(Path(str(saved.file(names[start]))), saved.checksums[names[start]])
                piece = _Piece(names[start], range(start, stop), file, _stamp(file.file))
                self._pieces[env_id].append(piece)

    def reusable(self, env_id: int, oldest: int, least_steps: int) -> list[_Piece]:
        """Consecutive pieces, the first of which holds step `oldest`."""
        found: list[_Piece] = []
        for piece in (one for one in self._pieces[env_id] if one.steps.stop > oldest):
            if piece.stamp is None or _stamp(piece.file.file) != piece.stamp:
                break  # somebody has changed or removed it
            found.append(piece)
        if found and len(found[-1].steps) < least_steps:
            found.pop()
        return found if found and oldest in found[0].steps else []


def export(
    workers: Workers, config: RunConfig, steps: int, earlier: Written | None
) -> Iterator[tuple[str, bytes | Shared]]:
    step_bytes = workers.spec.frame_bytes + config.agent.extra_bytes()
    size, least = max(_PIECE_BYTES // step_bytes, 1), _LEAST_PIECE_BYTES // step_bytes
    pending: deque[tuple[str, Future]] = deque()
    for env_ids, shard in workers.shards.items():
        revised = shard.call("is_revised").result()
        for env_id, kept in zip(env_ids, _kept(config, steps, env_ids), strict=True):
            shared = earlier.reusable(env_id, kept.start, least) if earlier else []
            yield from ((piece.name, piece.file) for piece in shared)
            new = range(shared[-1].steps.stop if shared else kept.start, kept.stop)
            parts = [("replay-{}.arrow", "export", new)]
            if revised:
                parts.append(
                    ("revised-{}.safetensors", "export_revised", range(kept.start, new.start))
                )
            for name, method, whole in parts:
                for start in whole[::size]:
                    piece = shard.call(method, env_id, range(start, min(start + size, whole.stop)))
                    pending.append((name.format(f"{env_id:04d}-{start:012d}"), piece))
                    if len(pending) == _IN_FLIGHT:
                        yield pending[0][0], pending.popleft()[1].result()
    yield from ((name, piece.result()) for name, piece in pending)


def restore(workers: Workers, config: RunConfig, saved: Checkpoint) -> None:
    """Fill any number of empty shards."""
    pending, shard_of = deque[Future](), dict[int, Worker]()
    for env_ids, shard in workers.shards.items():
        oldest = [kept.start for kept in _kept(config, saved.state["steps"], env_ids)]
        pending.append(shard.call("begin_at", oldest))
        shard_of |= dict.fromkeys(env_ids, shard)
    for name, env_id, start in [*_listed(saved, "replay"), *_listed(saved, "revised")]:
        call = ("restore",) if name.startswith("replay") else ("restore_revised", env_id, start)
        pending.append(shard_of[env_id].call(*call, saved.read(name)))
        while len(pending) >= _IN_FLIGHT:
            pending.popleft().result()
    for last in pending:
        last.result()


def _kept(config: RunConfig, steps: int, env_ids: range) -> list[range]:
    """The steps of each of those streams that a checkpoint holds."""
    most, lengths = config.ring_per_env * config.replay.saved, config.stream_lengths(steps)
    return [range(length)[max(length - most, 0) :] for length in lengths[env_ids].tolist()]


def _listed(saved: Checkpoint, kind: str) -> Iterator[tuple[str, int, int]]:
    """Each such file's name, environment and first step, oldest first."""
    for name in sorted(name for name in saved.checksums if name.startswith(f"{kind}-")):
        _, env_id, start = name.partition(".")[0].split("-")
        yield name, int(env_id), int(start)


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (found := file.stat()).st_size, found.st_mtime_ns
    return None
