"""Checks the method that a user asked for, and translates it into our own settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rl_repr.agents.tempal.settings import history_settings
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec, kinds_of, names
from rl_repr.errors import ConfigError, nearest
from rl_repr.recipes.resolution import resolve
from rl_repr.recipes.shorthand import spelt_out
from rl_repr.rllib.pretrained import Pretrained
from rl_repr.settings.documents import Layer

# Each supported method and algorithm maps to a recipe and the settings that override it.
PAIRINGS: dict[tuple[str, str], tuple[str, Layer]] = {
    ("psrl", "PPO"): (
        "ppo",
        {
            "objectives.psrl": {},
            "encoder.fusion": "late",
            **spelt_out({"augmentation": "shift+intensity"}),
        },
    ),
    ("psrl", "DQN"): ("psrl", {}),
    ("psrl", "SAC"): ("psrl", {}),
    ("tempal", "PPO"): ("tempal", {}),
}

_NETWORKS = ["env.*", "encoder.*", "agent.hidden_size"]
_ALLOWED = {
    "psrl": [*_NETWORKS, "augmentation.*", "objectives.psrl.*", "agent.feature_*"],
    "tempal": [*_NETWORKS, "tempal.branches", "tempal.embedding_size", "tempal.history_*"],
}
_ALLOWED["tempal"] += ["tempal.window", "tempal.shift", "tempal.temperature", "tempal.whole_image"]
_REFUSED = {
    "env.id": "RLlib's config.environment names the environment",
    "env.observation": "both methods learn from pixels",
    "encoder.dropout": "RLlib would leave it on while acting",
    "objectives.psrl.weight": "the argument `weight` sets it",
    "objectives.psrl.learning_rate": "RLlib's optimiser takes every step",
    "objectives.psrl.type": "only PSRL and TempAl have adapters",
}


@dataclass(frozen=True)
class Method:
    """The user's choices. RLlib's config carries them to every worker and into checkpoints.

    Attributes:
        env_id: The id of one of our environments, or None for the user's own.
    """

    name: str
    algorithm: str
    env_id: str | None
    settings: Layer
    weight: float
    frozen: bool
    pretrained: Pretrained | None = field(repr=False)

    @classmethod
    def checked(
        cls,
        name: str,
        algorithm: str,
        env: str | None = None,
        settings: Mapping[str, Any] | None = None,
        weight: float = 1,
        encoder_from: str | Path | None = None,
        frozen: bool = False,
    ) -> "Method":
        _check_pairing(name, algorithm)
        if not 0 <= weight < np.inf:
            raise ConfigError(f"weight cannot be {weight!r}: it should be 0 or more.")
        if frozen and encoder_from is None:
            raise ConfigError("frozen would keep a random encoder. Name a run in encoder_from.")
        given = spelt_out(settings or {})
        _check_keys(name, given)
        pretrained = None if encoder_from is None else Pretrained(name, Path(encoder_from))
        implied = PAIRINGS[name, algorithm][1] | (pretrained.settings if pretrained else {})
        env_id = None if env is None else names.canonical_id(env.removeprefix("rl_repr/"))
        method = cls(name, algorithm, env_id, implied | given, weight, frozen, pretrained)
        method.config()
        return method

    @property
    def recipe(self) -> str:
        return PAIRINGS[self.name, self.algorithm][0]

    def config(self, **found: Any) -> RunConfig:
        """Resolve the settings. A toy task stands in for a user's own environment."""
        toy = "Reach" if self.algorithm == "SAC" else "Catch"
        if self.algorithm == "PPO":
            found["agent.scale_rewards"] = False  # RLlib's learner makes the targets
        config = resolve(
            self.recipe, settings=self.settings | found | {"env.id": self.env_id or toy}
        )
        if self.env_id is not None:
            self._check_actions(continuous=kinds_of(config.env)[1] == "continuous")
        if self.name == "tempal" and history_settings(config) is None:
            raise ConfigError("tempal.branches=instant is plain PPO. Use RLlib's own model.")
        if self.name == "tempal" and config.env.padding != "black":
            raise ConfigError("Under RLlib, TempAl's history is padded with black frames only.")
        if self.name == "psrl" and not config.enabled_objectives:
            raise ConfigError(
                "objectives.psrl.terms=none leaves no loss. For a control, use weight=0."
            )
        return config

    def fitted(
        self, observations: gym.Space, actions: gym.Space, *, whole_history: bool = False
    ) -> tuple[RunConfig, EnvSpec]:
        """Return the settings and the shapes that fit those spaces.

        Args:
            whole_history: An observation must hold every frame that a decision depends on.
        """
        config, shape = self.config(), observations.shape or ()
        if observations.dtype != np.uint8 or len(shape) != 3 or shape[0] != shape[1]:
            raise ConfigError(
                f"{self.name} needs square stacks of frames as bytes, channels last, but the "
                f"observations are {observations}. Our own environments give those."
            )
        frames = config.clip_spec.history if whole_history else config.env.frame_stack
        if shape[2] % frames:
            fix = f"Stack {frames}" if whole_history else "Set env.frame_stack"
            fix += f", for our environments with env_config['frames'] = {frames}" * whole_history
            raise ConfigError(
                f"An observation's {shape[2]} channels are not those of {frames} frames. {fix}."
            )
        if isinstance(actions, gym.spaces.Discrete) and actions.start == 0:
            width, continuous = int(actions.n), False
        elif isinstance(actions, gym.spaces.Box) and len(actions.shape) == 1:
            width, continuous = actions.shape[0], True
        else:
            raise ConfigError(f"{self.name} cannot act in {actions}. Use a Discrete or a flat Box.")
        self._check_actions(continuous=continuous)
        config = self.config(**{"env.frame_size": shape[0] - config.augmentation.crop})
        return config, EnvSpec((shape[2] // frames, *shape[:2]), width, continuous)

    def _check_actions(self, *, continuous: bool) -> None:
        if continuous != (self.algorithm == "SAC"):
            kind, suited = ("continuous", "SAC") if continuous else ("discrete", "PPO or DQN")
            raise ConfigError(
                f"The environment has {kind} actions, which our {self.algorithm} networks cannot "
                f"take. Use psrl with {suited}."
            )


def _check_pairing(name: str, algorithm: str) -> None:
    if name not in _ALLOWED:
        raise ConfigError(f"Unknown method {name!r}; the nearest is {nearest(name, _ALLOWED)!r}.")
    if name == "tempal" and algorithm in ("DQN", "SAC"):
        raise ConfigError(
            f"TempAl cannot train with {algorithm}: RLlib's replay buffers sample steps without "
            "the history before them. Use PPO."
        )
    if (name, algorithm) not in PAIRINGS:
        suited = " or ".join(other for method, other in PAIRINGS if method == name)
        raise ConfigError(f"{name} has no adapter for {algorithm}'s learner. Use {suited}.")


def _check_keys(name: str, settings: Layer) -> None:
    for key in settings:
        if key in _REFUSED:
            raise ConfigError(f"{key} does not apply under RLlib, because {_REFUSED[key]}.")
        if not any(fnmatchcase(key, pattern) for pattern in _ALLOWED[name]):
            raise ConfigError(
                f"{key} does not apply under RLlib, whose own config.training sets how it learns. "
                f"The settings of {name} there are {', '.join(_ALLOWED[name])}."
            )
