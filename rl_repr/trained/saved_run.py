"""A run's newest checkpoint, opened to act with."""

from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from rl_repr.agents import Policy, build_policy
from rl_repr.checkpoint import CHECKPOINTS, load_newest
from rl_repr.envs import Env, make_env
from rl_repr.networks.encoders import Encoder
from rl_repr.objectives.tempal import Embedder
from rl_repr.recipes import schema
from rl_repr.recipes.documents import flatten, nest


class SavedRun:
    """Its `config` has no objectives: a policy needs none, so a user's own need not be at hand.

    Args:
        changes: Settings by dotted key; None keeps the run's.
    """

    def __init__(self, directory: str | Path, changes: Mapping[str, Any] | None = None) -> None:
        self.directory = Path(directory).expanduser()
        self.checkpoint = load_newest(self.directory / CHECKPOINTS)
        self.settings = flatten(self.checkpoint.state["settings"])
        given = {key: value for key, value in (changes or {}).items() if value is not None}
        self.config = schema.validate(nest([self.settings, given]) | {"objectives": {}})
        self.steps: int = self.checkpoint.state["steps"]
        self.finished = self.steps == self.config.steps

    @cached_property
    def env(self) -> Env:
        """Closed already. It knows the shapes, and translates observations and actions."""
        with closing(make_env(self.config.env)) as env:
            return env

    @cached_property
    def policy(self) -> Policy:
        policy = build_policy(self.config, self.env.spec)
        policy.load(self.checkpoint.policy_weights())
        return policy

    @property
    def encoder(self) -> Encoder | None:
        """Of the frame stack; None if TempAl's history acts alone."""
        return getattr(self.policy, "encoder", None)

    @property
    def embedder(self) -> Embedder | None:
        """TempAl's encoder of one frame, if the run has one."""
        return getattr(self.policy, "embedder", None)
