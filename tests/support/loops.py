"""The training loop without a driver."""

from rl_cluster.driver.loop import Loop
from rl_cluster.driver.schedule import rounds


def run_rounds(config, workers):
    """Yield each round as it finishes."""
    loop = Loop(config, workers)
    for round_ in rounds(config):
        loop.begin(round_)
        yield from loop.finish()
        for one in loop.slices_due():
            loop.pretrain(one)
