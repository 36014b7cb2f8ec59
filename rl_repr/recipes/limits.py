"""The largest numbers that a run may be given. Beyond them it would overflow or never end.

They bind what is typed, not the types, so that every stored run still opens. Sizes of images and
networks are bounded by their types, and replay's by the machine's memory.
"""

import math

from rl_repr.errors import ConfigError
from rl_repr.recipes.schema import Schema
from rl_repr.settings import Limit
from rl_repr.settings.documents import Layer
from rl_repr.settings.schedules import AS_TEXT, Schedule, largest

_OURS = Schema({}).fields
LIMITS = {
    key: mark.most for key in _OURS for mark in _OURS[key].metadata if isinstance(mark, Limit)
}
# Any other fits an int64, or with room to spare a float32.
_LARGEST = {int: 10**18, float: 1e30}
_MOST_IN_AN_IMAGE = 4096 * 4096 * 3


def check_limits(settings: Layer) -> None:
    """A user's own classes set their own."""
    for key, value in settings.items():
        if key in _OURS and AS_TEXT in _OURS[key].metadata and isinstance(value, str):
            value = largest(Schedule.parse(value, float))
        if key in _OURS and type(value) in _LARGEST:
            most = LIMITS.get(key, _LARGEST[type(value)])
            if abs(value) > most:
                raise ConfigError(
                    f"{key} cannot be {value}: the limit is {most:,}. Choose a smaller number."
                )


def check_image_size(env_id: str, shape: tuple[int, ...]) -> None:
    """Of a user's observation. Resizing a larger one would take longer than learning from it."""
    if math.prod(shape) > _MOST_IN_AN_IMAGE:
        raise ConfigError(
            f"{env_id} observes images of shape {shape}, and the limit is {_MOST_IN_AN_IMAGE:,} "
            "numbers, as in 4096 × 4096 RGB. Render them smaller: the agent sees env.frame_size."
        )
