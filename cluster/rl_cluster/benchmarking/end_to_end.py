"""Timing the real training loop on its real runtime, once warm-up is over."""

import time
from typing import Any

from rl_cluster.driver.bottleneck import Meter, bottleneck
from rl_cluster.driver.loop import Stretch
from rl_cluster.driver.schedule import Position, pretraining_slices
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
    config, driver = config.agent.steady_state(config), Stopwatch()
    with open_runtime(plan, display.say) as runtime, charged_to(driver):
        workers = Workers(runtime, config, spec, plan)
        try:
            device = workers.describe(*workers)["learner"].device
            rates, shares = _time_rounds(config, plan, workers, driver, seconds)
            workers.close()
        except Fault as fault:
            raise fault.error from fault.error.__cause__
    return {
        "runtime": plan.placement.runtime,
        "collectors": len(workers.collectors),
        "shards": len(workers.shards),
        **rates,
        "bottleneck": bottleneck(shares, config, plan, device),
    }


def _time_rounds(
    config: RunConfig, plan: Plan, workers: Workers, driver: Stopwatch, seconds: float
) -> tuple[dict[str, float], dict[str, float]]:
    """Time whole rounds, starting and ending when no work is in flight."""
    loop, position = workers.start_loop(), Position()

    def play(*, pause: bool) -> Stretch:
        nonlocal position
        stretch: Stretch = loop.call("play", config.steps, 0 if pause else config.steps).result()
        if stretch.fault is not None:
            raise stretch.fault
        position = position._replace(steps=stretch.steps)
        for one in pretraining_slices(config, position):
            loop.call("pretrain", one).result()
            position = position._replace(pretrained=position.pretrained + one.updates)
        return stretch

    for _ in range(1 + (config.agent.sampling == "clips")):  # its updates may be of two kinds
        while not any(one.trained for one in play(pause=True).finished):
            pass

    meter, timed, over = Meter(workers, driver, inline=plan.placement.inline), [], False
    start, start_cpu = time.perf_counter(), time.process_time()
    while not over and position.steps < config.steps:
        over = time.perf_counter() > start + seconds
        timed += [one.round for one in play(pause=over).finished]
    took, took_cpu = time.perf_counter() - start, time.process_time() - start_cpu
    steps = timed[-1].stop - timed[0].start
    rates = {
        "steps_per_second": steps / took,
        "frames_per_second": steps * config.env.action_repeat / took,
        "updates_per_second": sum(one.updates for one in timed) / took,
        "round_ms": 1e3 * took / len(timed),
        "driver_cpu_ms": 1e3 * took_cpu / len(timed),
    }
    return rates, meter.shares()
