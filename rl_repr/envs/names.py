"""From what a user types after `--env` to one id per environment."""

import re
from functools import cache

from rl_repr.errors import ConfigError, nearest

TOY_TASKS = {"Catch": "rl_repr.envs.toy:Catch-v0", "Recall": "rl_repr.envs.toy:Recall-v0"}

_ATARI_ID = re.compile(r"(?:ale_py:)?(?:ALE/)?(\w+?)(?:(?:NoFrameskip|Deterministic)?-v\d)?")


@cache
def atari_roms() -> dict[str, str]:
    """ROM names by game id: `{"MsPacman": "ms_pacman", ...}`."""
    from ale_py import roms

    return {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}


def canonical_id(name: str) -> str:
    """An Atari game's id, a toy task's name, or `module:Id` as it was given.

    Every spelling of a game means the same environment, since the recipe sets the protocol.
    """
    if name in TOY_TASKS or (":" in name and not name.startswith("ale_py:")):
        return name
    known = {game.lower(): game for game in (*TOY_TASKS, *atari_roms())}
    match = _ATARI_ID.fullmatch(name)
    if match and (game := known.get(match[1].replace("_", "").lower())):
        return game
    raise ConfigError(
        f"Unknown environment {name!r}; the nearest is "
        f"{nearest(match[1] if match else name, known.values())!r}. Name an Atari game, a toy "
        "task (Catch, Recall), or a Gymnasium environment as module:Id."
    )


def is_atari(env_id: str) -> bool:
    """Whether a canonical id names an Atari game."""
    return ":" not in env_id and env_id not in TOY_TASKS
