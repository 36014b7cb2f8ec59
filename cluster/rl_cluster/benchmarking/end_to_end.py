"""The real loop on its real runtime, as it runs once a run is under way."""

import math
import time
from typing import Any

from rl_cluster.bottleneck import Meter, bottleneck
from rl_cluster.display import Display
from rl_cluster.loop import Finished, run_rounds
from rl_cluster.placement import Plan
from rl_cluster.runtimes import open_runtime
from rl_cluster.runtimes.base import Fault
from rl_cluster.stopwatch import Stopwatch, charged_to
from rl_cluster.team import Team
from rl_repr.config import Config
from rl_repr.envs import EnvSpec

_WARM_UP_STEPS = 200


def measure(
    config: Config, spec: EnvSpec, plan: Plan, seconds: float, display: Display
) -> dict[str, Any]:
    config, driver = _under_way(config), Stopwatch()
    with open_runtime(plan, display.say) as runtime, charged_to(driver):
        team = Team(runtime, config, spec, plan)
        try:
            hardware, *_ = [team.describe(worker) for worker in team.workers]
            rates, shares = _time_rounds(config, plan, team, driver, seconds)
            team.close()
        except Fault as fault:
            raise fault.error from fault.error.__cause__
    return {
        "runtime": "inline" if plan.placement.inline else "ray",
        "collectors": len(team.collectors),
        "shards": len(team.shards),
        **rates,
        "bottleneck": bottleneck(shares, config, plan, hardware["device"]),
    }


def _time_rounds(
    config: Config, plan: Plan, team: Team, driver: Stopwatch, seconds: float
) -> tuple[dict[str, float], dict[str, float]]:
    """From one settled round to another, so that nothing under way is counted or left out."""
    deadline = -math.inf
    events = run_rounds(config, team, pause_at=lambda steps: time.perf_counter() > deadline)
    finished = (event for event in events if isinstance(event, Finished))
    for _ in range(1 + config.off_policy):  # SAC first takes each of its two steps
        next(one for one in finished if one.trained)

    meter, timed = Meter(team, driver, inline=plan.placement.inline), []
    start, start_cpu = time.perf_counter(), time.process_time()
    deadline = start + seconds
    for one in finished:
        timed.append(one.round)
        if one.settled and time.perf_counter() > deadline:
            break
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


def _under_way(config: Config) -> Config:
    """Little warm-up, no pretraining, and no random actions that would skip acting."""
    least = max(_WARM_UP_STEPS, config.envs * config.clip_spec.steps)
    replay = config.replay.model_copy(update={"warmup_steps": min(config.warmup_steps, least)})
    changes: dict[str, Any] = {"replay": replay}
    if config.agent.kind == "rainbow":
        changes["agent"] = config.agent.model_copy(update={"epsilon_decay_steps": 0})
    if config.history:
        pretrained = {"random_steps": 0, "pretraining_updates": 0}
        changes["tempal"] = config.history.model_copy(update=pretrained)
    return config.model_copy(update=changes)
