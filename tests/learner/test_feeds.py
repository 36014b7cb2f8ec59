"""The order in which a round's batches are drawn, fetched, used and given their priorities."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rl_learner.feeds import ClipFeed
from rl_repr.experience import Clips
from rl_repr.recipes.resolution import resolve


class Recorder:
    """A replay whose draws are numbered 0, 1, 2, … and whose clips hold those numbers times ten."""

    def __init__(self):
        self.events, self.requests = [], []

    def advance(self, lengths):
        assert not self.requests, "the round's steps are drawable from its first draw"

    def draw(self, count, beta):
        self.requests.append((count, beta))
        return SimpleNamespace(weights=len(self.requests) - 1)

    def fetch(self, draws, horizon):
        numbers = [draw.weights for draw in draws]
        name = "".join(map(str, numbers))
        self.events.append(f"ask{name}")
        assert numbers[-1] == len(self.requests) - 1, "nothing is drawn before it is asked for"

        def wait():
            self.events.append(f"wait{name}")
            return [Clips(*[np.array(10 * number)] * 6) for number in numbers]

        return wait

    def update(self, draw, priorities):
        assert priorities == draw.weights, "priorities go to the steps that they were made for"
        self.events.append(f"set{draw.weights}")


@pytest.mark.parametrize(
    ("count", "prefetch", "events"),
    [
        (0, 2, ""),
        (3, 0, "ask0 wait0 use0 set0 ask1 wait1 use1 set1 ask2 wait2 use2 set2"),
        (3, 1, "ask0 ask1 wait0 use0 set0 ask2 wait1 use1 wait2 use2 set1 set2"),
        (4, 2, "ask01 ask23 wait01 use0 use1 wait23 use2 use3 set0 set1 set2 set3"),
        (
            5,
            2,
            "ask01 ask23 wait01 use0 use1 set0 set1 ask4 wait23 use2 use3 wait4 use4 "
            "set2 set3 set4",
        ),
        (2, 8, "ask01 wait01 use0 use1 set0 set1"),
    ],
)
def test_batches_are_drawn_a_fixed_distance_ahead_of_their_updates(count, prefetch, events):
    given = {"prefetch": prefetch, "beta_start": 0.7, "beta_end": 0.7}
    config, replay = resolve("der", settings={"env.id": "Catch", "replay": given}), Recorder()
    feed = ClipFeed(config, replay, torch.tensor, steps=2000, updates=0, version=0)
    for clips, number in feed.sample(count):
        assert clips.frames == 10 * number
        replay.events.append(f"use{number}")
        feed.set_priorities(number)

    assert replay.events == events.split()
    assert replay.requests == [(32, 0.7)] * count
