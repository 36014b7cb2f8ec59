"""The training loop without a driver."""

from rl_cluster.driver.schedule import START, pretraining_slices


def run_rounds(config, workers):
    """Yield each round as it finishes."""
    loop, position = workers.start_loop(), START
    while position.steps < config.steps:
        stretch = loop.call("play", 0, config.steps).result()
        if stretch.fault:
            raise stretch.fault
        yield from stretch.finished
        position = position._replace(steps=stretch.steps)
        for one in pretraining_slices(config, position):
            loop.call("pretrain", one).result()
            position = position._replace(pretrained=position.pretrained + one.updates)
