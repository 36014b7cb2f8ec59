"""Resolves the name given to `--env` to one canonical id for each environment."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal

from rl_repr.envs import registry
from rl_repr.errors import ConfigError, nearest

Family = Literal["atari", "dmc", "gym"]

_TOYS = ("Catch", "Recall", "Reach", "Track", "CatchByFeel", "ReachByFeel")
TOY_TASKS = {name: f"rl_repr.envs.toy:{name}-v0" for name in _TOYS}
# The id of an environment that was given as a function begins like this.
FROM_PYTHON = "python:"
# The numbers of actions of the tasks that `bench` can time without their emulators.
STAND_INS = {"Breakout": 4, "cartpole-swingup": 1}

# The tasks are listed here, since dm_control takes seconds to import and may not be installed.
_DMC_DOMAINS = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}

_ATARI_ID = re.compile(r"(?:ale_py:)?(?:ALE/)?(\w+?)(?:(?:NoFrameskip|Deterministic)?-v\d)?")
_DMC_ID = re.compile(r"(?:dm_control/)?(.*?)(?:-v\d)?", re.DOTALL)


@cache
def atari_roms() -> dict[str, str]:
    """Return the ROM names by game id, such as `{"MsPacman": "ms_pacman"}`."""
    from ale_py import roms

    return {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}


def dmc_tasks() -> list[str]:
    """List every DMControl task as `domain-task`."""
    return [f"{domain}-{task}" for domain, tasks in _DMC_DOMAINS.items() for task in tasks.split()]


def canonical_id(name: str) -> str:
    """Return the id of an Atari game, DMControl task or toy task. Gymnasium's stay as they are.

    Every spelling of a game means the same environment, since the recipe sets the preprocessing.
    """
    if name in TOY_TASKS | STAND_INS or (":" in name and not name.startswith("ale_py:")):
        return name
    if registered := registry.find(name):
        return registered
    known = {_letters(game): game for game in (*TOY_TASKS, *atari_roms())}
    match = _ATARI_ID.fullmatch(name)
    if match and (game := known.get(_letters(match[1]))):
        return game
    tasks = {_letters(task): task for task in dmc_tasks()}
    if task := tasks.get(_letters(_DMC_ID.sub(r"\1", name))):
        return task
    if registered := registry.find(name, widely=True):
        return registered
    # An Atari game is known by its bare name, and any other Gymnasium task by its version too.
    choices = {game: game for game in (known | tasks).values()} | registry.by_bare_name()
    raise ConfigError(
        f"Unknown environment {name!r}; the nearest is "
        f"{choices[nearest(match[1] if match else registry.bare(name), choices)]!r}. Name an Atari "
        f"game, a DMControl task as domain-task, a toy task ({', '.join(TOY_TASKS)}), or a "
        "Gymnasium id. If importing a module registers that id, write module:Id."
    )


def is_custom(env_id: str) -> bool:
    """Whether a canonical id is none of ours: `module:Id`, or a Gymnasium id with its version."""
    return ":" in env_id or registry.bare(env_id) != env_id


def family(env_id: str) -> Family:
    """Return the backend that provides the environment with this canonical id."""
    if is_custom(env_id) or env_id in TOY_TASKS:
        return "gym"
    return "dmc" if "-" in env_id else "atari"


def modules_of(names: Iterable[str | Mapping[str, object]]) -> list[str]:
    """List the modules in `module:Name`s. A wrapper with arguments is a mapping from its name."""
    flat = (name for one in names for name in ([one] if isinstance(one, str) else one))
    modules = (name.partition(":")[0] for name in flat if ":" in name)
    return [module for module in modules if module and f"{module}:" != FROM_PYTHON]


def _letters(name: str) -> str:
    return re.sub("[-_/]", "", name).lower()
