"""`bench`, which times the parts of a recipe that the user chooses."""

import platform
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from rl_cluster.api.check import checked_spec
from rl_cluster.benchmarking import PARTS, end_to_end, environment, learner, replay
from rl_cluster.monitoring.display import Display
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_repr.compute.hardware import use_threads
from rl_repr.compute.machine import usable_cores
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec, names
from rl_repr.errors import ConfigError
from rl_repr.recipes.resolution import departures, resolve
from rl_repr.recipes.shorthand import spelt_out

_MOST_SECONDS, _NO_BUDGET = 3600, 2**62
_EMULATORS = {"atari": "ale_py", "dmc": "dm_control", "gym": "gymnasium"}
_WITHOUT_AN_EMULATOR = f"Without an emulator, use the pixels of {' or '.join(names.STAND_INS)}."


def bench(
    recipe: str | Path = "psrl",
    *,
    env: str | None = None,
    preset: str | None = None,
    envs: int | None = None,
    parts: Iterable[str] = (),
    seconds: float = 10,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **placement: Any,
) -> dict[str, Any]:
    """Measure a recipe's parts, and write nothing. The arguments are the flags of `rl-repr bench`.

    Args:
        env: The environment. It is Breakout unless a file or the settings name another.
        parts: Any of `learner`, `replay`, `environment` and `end-to-end`. The default is every
            part whose packages are installed.
        seconds: How long each part is timed after it has warmed up.
    """
    parts = {parts} if isinstance(parts, str) else set(parts)
    if unknown := parts - set(PARTS):
        raise ConfigError(f"There is no part {min(unknown)!r}. Choose from {', '.join(PARTS)}.")
    if not 0 < seconds <= _MOST_SECONDS:
        raise ConfigError(f"--seconds must be above 0 and at most {_MOST_SECONDS}, not {seconds}.")
    flags = {
        key: value for key, value in {"env.id": env, "envs": envs}.items() if value is not None
    }
    usual = {} if Path(recipe).suffix else {"env.id": "Breakout"}
    try:
        config = resolve(recipe, preset=preset, settings=usual | spelt_out(settings or {}) | flags)
    except ModuleNotFoundError as error:
        raise ConfigError(f"{error.name} is not installed. {_WITHOUT_AN_EMULATOR}") from error
    if "replay.capacity" not in departures(config):  # a recipe's may be more than a run can fill
        filled = max(config.capacity_per_env * config.envs, config.round_size)
        config = config.with_settings("replay", capacity=min(config.replay.capacity, filled))
    config = config.model_copy(update={"steps": _NO_BUDGET})  # so that replay fills its capacity
    where = Placement.from_flags(**placement)
    skipped = _unavailable_parts(config, where)
    if refused := parts & skipped.keys():
        raise ConfigError(f"The {min(refused)} part {skipped[min(refused)]}.")
    spec = _spec_without_emulator(config) if "environment" in skipped else checked_spec(config)
    plan = make_plan(config, spec, where)

    display, threads = Display(quiet=quiet), torch.get_num_threads()
    if plan.device_warning:
        display.warn(plan.device_warning)
    measures: dict[str, Callable[[], dict[str, Any]]] = {
        "learner": lambda: learner.measure(config, spec, plan.placement, seconds),
        "replay": lambda: replay.measure(config, spec, seconds),
        "environment": lambda: environment.measure(config, spec, seconds),
        "end-to-end": lambda: end_to_end.measure(config, spec, plan, seconds, display),
    }
    results: dict[str, Any] = {"recipe": config.recipe, "preset": config.preset}
    results |= {"env": config.env.id, "machine": _machine(), "skipped": {} if parts else skipped}
    try:
        for part in (one for one in PARTS if one in (parts or PARTS) and one not in skipped):
            display.say(f"Timing the {part} part.")
            results[part.replace("-", "_")] = measures[part]()
    finally:
        use_threads(threads)
    return results


def _unavailable_parts(config: RunConfig, placement: Placement) -> dict[str, str]:
    """Return the parts that cannot run here, each with the reason."""
    if find_spec(emulator := _EMULATORS[config.env.family]) is None:
        return dict.fromkeys(PARTS[2:], f"needs {emulator}, which is not installed")
    if placement.address and find_spec("ray") is None:
        return {"end-to-end": "needs Ray, which is not installed, for --address"}
    if phases := config.interruptions:
        return {"end-to-end": f"would leave out the {' and '.join(phases)} phases of this recipe"}
    return {}


def _spec_without_emulator(config: RunConfig) -> EnvSpec:
    env = config.env
    if env.id not in names.STAND_INS or env.observation != "pixels":
        raise ConfigError(_WITHOUT_AN_EMULATOR)
    shape = (1 if env.grayscale else 3, *env.stored_sides)
    actions = 18 if env.full_action_space else names.STAND_INS[env.id]
    return EnvSpec(shape, actions, continuous=env.family == "dmc")


def _machine() -> dict[str, Any]:
    return {
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "cores": usable_cores(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": str(torch.__version__),
    }
