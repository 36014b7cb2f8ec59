"""Maps the names under `objectives` to classes. A built-in objective needs one line here."""

import re

from rl_repr.config import ObjectiveConfig
from rl_repr.errors import ConfigError, nearest
from rl_repr.objectives.alignment import TemporalAlignment
from rl_repr.objectives.autoencoder import Autoencoder
from rl_repr.objectives.base import Objective
from rl_repr.objectives.curl import CURL
from rl_repr.objectives.psrl import PSRL
from rl_repr.objectives.spr import SPR
from rl_repr.plugins import load_class

BUILT_IN: dict[str, type[Objective]] = {
    "psrl": PSRL,
    "spr": SPR,
    "curl": CURL,
    "autoencoder": Autoencoder,
    "alignment": TemporalAlignment,
}

# An objective logs `loss/NAME` and `NAME/...`, so it must not be named like other metrics.
_TAKEN = {"rl", "total", "policy", "value", "consistency", "actor", "loss", "train", "eval"}
_TAKEN |= {"pretraining", "schedule"}


def objective_class(name: str, type_name: object) -> type[Objective]:
    """Return the class for `objectives.NAME`, given its `type` setting."""
    if type_name is None and name in BUILT_IN:
        return BUILT_IN[name]
    if type_name is None:
        guess = "alignment" if name == "tempal" else nearest(name, BUILT_IN)
        raise ConfigError(
            f"Unknown objective {name!r}; the nearest is objectives.{guess}. For one of your own, "
            f"set objectives.{name}.type=module:Class."
        )
    if name in BUILT_IN or name in _TAKEN or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise ConfigError(
            f"{type_name} cannot be called objectives.{name}. Choose a plain name that no "
            "built-in objective or metric has."
        )
    return load_class(type_name, Objective, ObjectiveConfig)
