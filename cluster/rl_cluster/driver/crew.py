"""Running some collectors for a round, and passing their steps to the shards."""

from collections.abc import Mapping, Sequence

from rl_actors.collector import Bookmarks, Collected
from rl_cluster.runtimes.base import Future, Worker
from rl_cluster.runtimes.in_process import Done


class Crew:
    """Some collectors and all the shards, each by its environments' ids.

    On a large cluster every crew has a process of its own, so the driver calls only the crews.

    Args:
        bookmarks: Where each collector starts from.
    """

    def __init__(
        self,
        collectors: Mapping[range, Worker],
        shards: Mapping[range, Worker],
        bookmarks: Mapping[range, Bookmarks],
    ) -> None:
        self._collectors, self._calls = dict(collectors), dict[range, Sequence[Future]]()
        self._unsent = dict(bookmarks)
        # These are opened only for a checkpoint or a replacement.
        self._bookmarks: dict[range, Future] = {ids: Done(one) for ids, one in bookmarks.items()}
        self._senders = {
            shard: senders
            for held, shard in shards.items()
            if (senders := [ids for ids in collectors if _overlap(ids, held)])
        }

    def collect(self, weights: list[Future], steps: int) -> tuple[list[Collected], list[Future]]:
        """Play until the run has taken `steps`. Return the reports, and the shards' receipts.

        Nothing is stored until every collector is done. After a fault, `replace` that collector
        and call this again: only its share is played anew.

        Args:
            weights: One future. In a list it stays a future, so the weights go round this process.
        """
        for ids, collector in self._collectors.items():
            if ids not in self._calls:
                start = [self._unsent.pop(ids)] if ids in self._unsent else []
                self._calls[ids] = collector.call_for_parts(3, "collect", *weights, steps, *start)
        reports = [self._calls[ids][1].result() for ids in self._collectors]
        calls, self._calls = self._calls, {}
        self._bookmarks = {ids: parts[2] for ids, parts in calls.items()}
        return reports, [
            shard.call("insert", *(calls[ids][0] for ids in senders))
            for shard, senders in self._senders.items()
        ]

    def bookmarks(self) -> Bookmarks:
        """Those of the last round that was stored."""
        return {group: x for one in self._bookmarks.values() for group, x in one.result().items()}

    def replace(self, env_ids: range, collector: Worker, new_games: bool) -> None:
        """Raises a `Fault` if the old collector's bookmarks were lost with its node."""
        self._unsent[env_ids] = {} if new_games else self._bookmarks[env_ids].result()
        self._collectors[env_ids] = collector
        self._calls.pop(env_ids, None)


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
