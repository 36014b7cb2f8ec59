"""The one training loop: collect, insert, learn, publish."""

from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from rl_actors.collector import Collected
from rl_cluster.runtimes.base import Future
from rl_cluster.schedule import Round, pretraining_after, rounds
from rl_cluster.team import Team
from rl_learner.learner import Trained
from rl_repr.config import Config


class Finished(NamedTuple):
    """A round that is over.

    Attributes:
        trained: None if the round owed no update.
        weights: Those published after the round.
    """

    round: Round
    collected: list[Collected]
    trained: Trained | None
    weights: Future


class Pretrained(NamedTuple):
    """A slice of pretraining that is over, with the updates made so far and due in all."""

    done: int
    total: int
    trained: Trained
    weights: Future


class _Started(NamedTuple):
    round: Round
    collected: list[Future]
    inserts: list[Future]
    trained: Future | None
    weights: Future

    def wait(self) -> Finished:
        collected = [report.result() for report in self.collected]
        for insert in self.inserts:
            insert.result()
        trained = None if self.trained is None else self.trained.result()
        return Finished(self.round, collected, trained, self.weights)


def run_rounds(config: Config, team: Team) -> Iterator[Finished | Pretrained]:
    """Train, and yield each round and each slice of pretraining as it finishes.

    Round r plays with the weights published after round r − 1 − lag. Calls wait for the futures
    that they are given, so timing cannot change what any of them sees, and no more than lag + 1
    rounds are ever under way. When an evaluation or pretraining is due, none is.
    """
    published = deque([team.learner.call("weights")] * (config.lag + 1), maxlen=config.lag + 1)
    under_way: deque[_Started] = deque()
    for round_ in rounds(config):
        started = _start(team, round_, play_with=published[0], newest=published[-1])
        published.append(started.weights)
        under_way.append(started)
        pause = round_.stop == config.steps or round_.passes_multiple_of(config.eval.every)
        slices = pretraining_after(config, round_)
        while len(under_way) > (0 if pause or slices else config.lag):
            yield under_way.popleft().wait()
        for updates, done in zip(slices, accumulate(slices), strict=True):
            weights, trained = team.learner.call_for_pair("pretrain", round_.stop, updates)
            published.extend([weights] * (config.lag + 1))  # nobody plays a half-trained encoder
            yield Pretrained(done, sum(slices), trained.result(), weights)


def _start(team: Team, round_: Round, *, play_with: Future, newest: Future) -> _Started:
    chunks, collected = {}, []
    for env_ids, collector in team.collectors.items():
        chunks[env_ids], report = collector.call_for_pair("collect", play_with, round_.stop)
        collected.append(report)
    inserts = [
        shard.call("insert", *(chunks[sent] for sent in chunks if _overlap(sent, held)))
        for held, shard in team.shards.items()
    ]
    if not round_.updates:
        return _Started(round_, collected, inserts, None, newest)
    weights, trained = team.learner.call_for_pair("train", round_.stop, round_.updates, *inserts)
    return _Started(round_, collected, inserts, trained, weights)


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
