"""The one training loop: collect, insert, learn, publish."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rl_actors.collector import Collected
from rl_cluster.driver.schedule import START, Position, Round, Slice, pretraining_slices, rounds
from rl_cluster.driver.team import Team
from rl_cluster.faults.errors import Fault
from rl_cluster.runtimes.base import Future
from rl_learner.learner import Trained
from rl_repr.config import RunConfig

# Takes a collector's fault, its environments and the run's steps; replaces it, or raises.
Mend = Callable[[Fault, range, int], None]


class Finished(NamedTuple):
    """A round that is over.

    Attributes:
        trained: None if the round owed no update.
        weights: Those published after the round.
        settled: No later round has begun, so the run can be saved or evaluated as it stands.
    """

    round: Round
    collected: list[Collected]
    trained: Trained | None
    weights: Future
    settled: bool


class Pretrained(NamedTuple):
    """A slice of pretraining that is over, with the updates made so far. It is always settled."""

    done: int
    slice: Slice
    trained: Trained


class _Started(NamedTuple):
    round: Round
    collected: list[Collected]
    inserts: list[Future]
    trained: Future | None
    weights: Future

    def wait(self, *, settled: bool) -> Finished:
        for insert in self.inserts:
            insert.result()
        trained = None if self.trained is None else self.trained.result()
        return Finished(self.round, self.collected, trained, self.weights, settled)


def run_rounds(
    config: RunConfig,
    team: Team,
    start: Position = START,
    *,
    pause_at: Callable[[int], bool] = lambda steps: False,
    mend: Mend | None = None,
) -> Iterator[Finished | Pretrained]:
    """Train, and yield each round and each slice of pretraining as it finishes.

    Round r plays with the weights published after round r − 1 − lag. Calls wait for the futures
    that they are given, so timing cannot change what any of them sees, and no more than lag + 1
    rounds are ever under way.

    Args:
        pause_at: Whether the round that ends on these steps must be a settled one.
    """
    first = team.learner.call("weights")
    first.result()  # so that a collector is never blamed for the learner
    published = deque([first] * (config.lag + 1), maxlen=config.lag + 1)
    under_way: deque[_Started] = deque()
    pretrained = start.pretrained

    def owed(steps: int) -> list[Slice]:
        return pretraining_slices(config, Position(steps, pretrained, start.replay_from))

    def pretrain(steps: int) -> Iterator[Pretrained]:
        nonlocal pretrained
        for one in owed(steps):
            call = "pretrain", one.phase.name, steps, one.updates
            weights, trained = team.learner.call_for_pair(*call)
            published.extend([weights] * (config.lag + 1))  # nobody plays a half-trained encoder
            pretrained += one.updates
            yield Pretrained(pretrained, one, trained.result())

    yield from pretrain(start.steps)
    for round_ in rounds(config, start):
        chunks, collected = _collect(team, round_, published[0], mend)
        under_way.append(_learn(team, round_, chunks, collected, newest=published[-1]))
        published.append(under_way[-1].weights)
        pause = round_.stop == config.steps or pause_at(round_.stop)
        pause = pause or bool(owed(round_.stop))
        while len(under_way) > (0 if pause else config.lag):
            yield under_way.popleft().wait(settled=not under_way)
        yield from pretrain(round_.stop)


def _collect(
    team: Team, round_: Round, weights: Future, mend: Mend | None
) -> tuple[dict[range, Future], list[Collected]]:
    """Nothing is stored until every collector is done, so a replacement can replay its share."""
    calls = {
        ids: worker.call_for_pair("collect", weights, round_.stop)
        for ids, worker in team.collectors.items()
    }
    reports: dict[range, Collected] = {}
    for ids in calls:
        while ids not in reports:
            try:
                reports[ids] = calls[ids][1].result()
            except Fault as fault:
                if mend is None:
                    raise
                mend(fault, ids, round_.start)
                calls[ids] = team.collectors[ids].call_for_pair("collect", weights, round_.stop)
    return {ids: chunks for ids, (chunks, _) in calls.items()}, list(reports.values())


def _learn(
    team: Team,
    round_: Round,
    chunks: dict[range, Future],
    collected: list[Collected],
    *,
    newest: Future,
) -> _Started:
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
