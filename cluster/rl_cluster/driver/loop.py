"""The one training loop: collect, insert, learn, publish."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from rl_actors.collector import Collected
from rl_cluster.driver.schedule import START, Position, Round, Slice, pretraining_slices
from rl_cluster.driver.workers import Workers
from rl_cluster.faults.errors import Fault
from rl_cluster.runtimes.base import Future
from rl_learner.learner import Trained
from rl_repr.config import RunConfig


class Finished(NamedTuple):
    """A round that is over.

    Attributes:
        trained: The learner's report, or None if the round made no update.
        weights: The weights published after the round.
        settled: No later round has begun, so the run can be saved or evaluated as it stands.
    """

    round: Round
    collected: list[Collected]
    trained: Trained | None
    weights: Future
    settled: bool


class _Started(NamedTuple):
    round: Round
    collected: list[Collected]
    inserts: list[Future]
    trained: Future | None
    weights: Future


class Loop:
    """Call `begin` and `finish` for each round, and `pretrain` for any slices due between rounds.

    Round r plays with the weights published after round r − 1 − lag. Calls wait for the futures
    that they are given, so timing cannot change what any of them sees, and no more than lag + 1
    rounds are ever under way.
    """

    def __init__(self, config: RunConfig, workers: Workers, start: Position = START) -> None:
        self._config, self._workers, self._position = config, workers, start
        first = workers.learner.call("weights")
        first.result()  # so that a collector is never blamed for the learner's fault
        self._published = deque([first] * (config.lag + 1), maxlen=config.lag + 1)
        self._under_way: deque[_Started] = deque()

    def begin(self, round_: Round) -> None:
        """Collect the round's steps, and start storing them and learning from them."""
        chunks, collected = self._collect(round_)
        inserts = [
            shard.call("insert", *(chunks[sent] for sent in chunks if _overlap(sent, held)))
            for held, shard in self._workers.shards.items()
        ]
        weights, trained = self._published[-1], None
        if round_.updates:
            learner = self._workers.learner
            weights, trained = learner.call_for_pair("train", round_.stop, round_.updates, *inserts)
        self._published.append(weights)
        self._under_way.append(_Started(round_, collected, inserts, trained, weights))
        self._position = self._position._replace(steps=round_.stop)

    def finish(self, *, pause: bool = False) -> Iterator[Finished]:
        """Wait for the oldest rounds, until `lag` are left under way, or with `pause` none."""
        pause = pause or self._position.steps == self._config.steps or bool(self.slices_due())
        while len(self._under_way) > (0 if pause else self._config.lag):
            round_, collected, inserts, trained, weights = self._under_way.popleft()
            for insert in inserts:
                insert.result()
            report = None if trained is None else trained.result()
            yield Finished(round_, collected, report, weights, settled=not self._under_way)

    def slices_due(self) -> list[Slice]:
        """The pretraining that must come before the next round."""
        return pretraining_slices(self._config, self._position)

    def pretrain(self, one: Slice) -> Trained:
        steps, pretrained, _ = self._position
        call = "pretrain", one.phase.name, steps, one.updates
        weights, trained = self._workers.learner.call_for_pair(*call)
        # Every older version is dropped, so that no collector plays a half-pretrained network.
        self._published.extend([weights] * (self._config.lag + 1))
        self._position = self._position._replace(pretrained=pretrained + one.updates)
        return trained.result()

    def _collect(self, round_: Round) -> tuple[dict[range, Future], list[Collected]]:
        """Nothing is stored until every collector is done, so a replacement can redo its share."""
        collectors, call = self._workers.collectors, ("collect", self._published[0], round_.stop)
        calls = {ids: worker.call_for_pair(*call) for ids, worker in collectors.items()}
        reports: dict[range, Collected] = {}
        for ids in calls:
            while ids not in reports:
                try:
                    reports[ids] = calls[ids][1].result()
                except Fault as fault:
                    self._workers.replace_collector(fault, ids, round_.start)
                    calls[ids] = collectors[ids].call_for_pair(*call)
        return {ids: chunks for ids, (chunks, _) in calls.items()}, list(reports.values())


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
