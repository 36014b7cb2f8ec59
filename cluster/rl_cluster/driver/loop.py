"""The one training loop: collect, insert, learn, publish."""

import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from rl_actors.collector import Bookmarks, Collected
from rl_cluster.driver.schedule import Position, Round, Slice, pretraining_slices, rounds
from rl_cluster.faults.errors import Fault
from rl_cluster.runtimes.base import Callee, Future, Worker
from rl_cluster.runtimes.in_process import Done
from rl_learner.learner import Trained
from rl_repr.config import RunConfig
from rl_repr.experience import Weights

# The driver hears from the loop, and can stop it, about this often.
_SECONDS_A_STRETCH = 0.2


class Finished(NamedTuple):
    """A round that is over. `trained` is the learner's report, or None if it made no update."""

    round: Round
    collected: list[Collected]
    trained: Trained | None


class Stretch(NamedTuple):
    """What one call of `Loop.play` got done.

    Attributes:
        steps: Those that the collectors have taken, also in rounds that are still under way.
        settled: No later round has begun, so the run can be saved or evaluated as it stands.
        fault: What cut the stretch short. If a collector is replaced, the loop can play on.
    """

    finished: list[Finished]
    steps: int
    settled: bool
    fault: Fault | None = None


class Play(NamedTuple):
    """What decides the next rounds' steps, besides the learner's own weights.

    Attributes:
        lagging: The older weights that are still to play, one for each of the next rounds.
    """

    bookmarks: Bookmarks
    lagging: Sequence[Weights] = ()


class _Started(NamedTuple):
    round: Round
    collected: list[Collected]
    inserts: list[Future]
    trained: Future | None


class Loop:
    """Call `play` for some rounds at a time, and `pretrain` for any slices due between rounds.

    Round r plays with the weights published after round r − 1 − lag. Calls wait for the futures
    that they are given, so timing cannot change what any of them sees, and no more than lag + 1
    rounds are ever under way.
    """

    def __init__(
        self,
        config: RunConfig,
        learner: Worker,
        crews: Sequence[Callee],
        start: Position,
        lagging: Sequence[Weights] = (),
    ) -> None:
        self._config, self._learner, self._crews, self._position = config, learner, crews, start
        first = learner.call("weights")
        first.result()  # so that a collector is never blamed for the learner's fault
        newest = [first] * (config.lag + 1 - len(lagging))
        self._published = deque([*map(Done, lagging), *newest], maxlen=config.lag + 1)
        self._under_way: deque[_Started] = deque()
        self._collecting: dict[int, Future] = {}  # by crew

    def play(self, until: int, pause_at: int) -> Stretch:
        """Play rounds for a moment, but none after the one that reaches either of those steps.

        The last `lag` rounds stay under way, unless `pause_at`, pretraining or the end has come.
        """
        config, finished, deadline = self._config, [], time.monotonic() + _SECONDS_A_STRETCH
        try:
            for round_ in rounds(config, self._position):
                self._begin(round_)
                pause = round_.stop >= min(pause_at, config.steps)
                pause = pause or bool(pretraining_slices(config, self._position))
                while len(self._under_way) > (0 if pause else config.lag):
                    finished.append(self._finish_oldest())
                if pause or round_.stop >= until or time.monotonic() > deadline:
                    break
        except Fault as fault:
            return Stretch(finished, self._position.steps, False, fault)
        return Stretch(finished, self._position.steps, not self._under_way)

    def pretrain(self, one: Slice) -> Trained:
        steps, pretrained, _ = self._position
        call = "pretrain", one.phase.name, steps, one.updates
        weights, trained = self._learner.call_for_parts(2, *call)
        # Every older version is dropped, so that no collector plays a half-pretrained network.
        self._published.extend([weights] * (self._config.lag + 1))
        self._position = self._position._replace(pretrained=pretrained + one.updates)
        return trained.result()

    def state(self) -> Play:
        """Call this while no round is under way."""
        bookmarks: Bookmarks = {}
        for call in [crew.call("bookmarks") for crew in self._crews]:
            bookmarks |= call.result()
        older = (one for one in self._published if one is not self._published[-1])
        return Play(bookmarks, [one.result() for one in older])

    def _begin(self, round_: Round) -> None:
        """Collect the round's steps, and start storing them and learning from them."""
        collected, inserts = self._collect(round_.stop)
        weights, trained = self._published[-1], None
        if round_.updates:
            work = round_.stop, round_.updates
            weights, trained = self._learner.call_for_parts(2, "train", *work, *inserts)
        self._published.append(weights)
        self._under_way.append(_Started(round_, collected, inserts, trained))
        self._position = self._position._replace(steps=round_.stop)

    def _collect(self, steps: int) -> tuple[list[Collected], list[Future]]:
        """After a fault, the other crews' calls are kept, since they have stored their steps."""
        collected, inserts = [], []
        for index, crew in enumerate(self._crews):
            if index not in self._collecting:
                self._collecting[index] = crew.call("collect", [self._published[0]], steps)
        for index in range(len(self._crews)):
            try:
                reports, receipts = self._collecting[index].result()
            except Fault:
                del self._collecting[index]
                raise
            collected += reports
            inserts += receipts
        self._collecting.clear()
        return collected, inserts

    def _finish_oldest(self) -> Finished:
        round_, collected, inserts, trained = self._under_way.popleft()
        for insert in inserts:
            insert.result()
        return Finished(round_, collected, None if trained is None else trained.result())
