"""Timing the real training loop on its real runtime, once warm-up is over."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rl_cluster.driver.bottleneck import Meter, bottleneck
from rl_cluster.driver.loop import Stretch
from rl_cluster.driver.schedule import START, pretraining_slices
from rl_cluster.driver.workers import Workers
from rl_cluster.faults.errors import Fault
from rl_cluster.monitoring.display import Display
from rl_cluster.placement.plan import Plan
from rl_cluster.runtimes import open_runtime
from rl_cluster.runtimes.stopwatch import Stopwatch, charged_to
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec


def measure(
    config: RunConfig, spec: EnvSpec, plan: Plan, seconds: float, display: Display
) -> dict[str, Any]:
    driver = Stopwatch()
    with warm_loop(config, spec, plan, display.say) as loop, charged_to(driver):
        device = loop.workers.describe(loop.workers.learner)["learner"].device
        meter = Meter(loop.workers, driver, inline=plan.placement.inline)
        rates, shares = loop.rates(seconds), meter.shares()
    return {
        "runtime": plan.placement.runtime,
        "collectors": len(loop.workers.collectors),
        "shards": len(loop.workers.shards),
        **rates,
        "bottleneck": bottleneck(shares, config, plan, device),
    }


class WarmLoop:
    """A loop that has made its first updates. It stands still between calls of `rates`."""

    def __init__(self, config: RunConfig, workers: Workers) -> None:
        workers.wait_until_started()
        self._config, self.workers = config, workers
        self._loop, self._position = workers.start_loop(), START
        for _ in range(1 + (config.agent.sampling == "clips")):  # its updates may be of two kinds
            while not any(one.trained for one in self._play(pause=True).finished):
                pass

    def rates(self, seconds: float) -> dict[str, float]:
        """Time whole rounds, starting and ending when no work is in flight."""
        timed, over = [], False
        start, start_cpu = time.perf_counter(), time.process_time()
        while not over and self._position.steps < self._config.steps:
            over = time.perf_counter() > start + seconds
            timed += [one.round for one in self._play(pause=over).finished]
        took, took_cpu = time.perf_counter() - start, time.process_time() - start_cpu
        steps = timed[-1].stop - timed[0].start
        return {
            "steps_per_second": steps / took,
            "frames_per_second": steps * self._config.env.action_repeat / took,
            "updates_per_second": sum(one.updates for one in timed) / took,
            "round_ms": 1e3 * took / len(timed),
            "driver_cpu_ms": 1e3 * took_cpu / len(timed),
        }

    def _play(self, *, pause: bool) -> Stretch:
        budget = self._config.steps
        stretch: Stretch = self._loop.call("play", budget, 0 if pause else budget).result()
        if stretch.fault is not None:
            raise stretch.fault
        position = self._position._replace(steps=stretch.steps)
        for one in pretraining_slices(self._config, position):
            self._loop.call("pretrain", one).result()
            position = position._replace(pretrained=position.pretrained + one.updates)
        self._position = position
        return stretch


@contextmanager
def warm_loop(
    config: RunConfig, spec: EnvSpec, plan: Plan, say: Callable[[str], None] = print
) -> Iterator[WarmLoop]:
    config = config.agent.steady_state(config)
    with open_runtime(plan, say) as runtime:
        workers = Workers(runtime, config, spec, plan)
        try:
            yield WarmLoop(config, workers)
            workers.close()
        except Fault as fault:
            raise fault.error from fault.error.__cause__
