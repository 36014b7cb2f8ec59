"""A run's checkpoint, opened to act with."""

from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from rl_repr.agents import Policy
from rl_repr.agents.registry import build_policy
from rl_repr.envs import Env, EnvSpec, make_env
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.recipes.limits import check_limits
from rl_repr.remote import Place, locate
from rl_repr.runs.checkpoint import (
    CHECKPOINTS,
    MANIFEST,
    Checkpoint,
    load_newest,
    newest_first,
    steps_of,
)
from rl_repr.settings.documents import flatten, nest


class SavedRun:
    """Its `config` has no objectives: a policy needs none, so a user's own need not be at hand.

    Args:
        directory: A run's, or one of its checkpoints'.
        changes: Settings by dotted key; None keeps the run's.
        step: That of the run's checkpoint to open; by default the newest.
    """

    def __init__(
        self,
        directory: str | Path,
        changes: Mapping[str, Any] | None = None,
        step: int | None = None,
    ) -> None:
        self.directory = locate(directory)
        self.checkpoint = _checkpoint(self.directory, step)
        self.settings = flatten(self.checkpoint.state["settings"])
        given = {key: value for key, value in (changes or {}).items() if value is not None}
        self.config = schema.validate(nest([self.settings, given]) | {"objectives": {}})
        check_limits({k: x for k, x in flatten(self.config.model_dump()).items() if k in given})
        self.steps: int = self.checkpoint.state["steps"]
        self.finished = self.steps == self.config.steps

    @property
    def folder(self) -> Path:
        """Where pictures and exports go by default: the run's directory, if it is a local one."""
        return self.directory if isinstance(self.directory, Path) else Path()

    @cached_property
    def env(self) -> Env:
        """Closed already. It knows the shapes, and translates observations and actions."""
        with closing(make_env(self.config.env)) as env:
            return env

    @cached_property
    def spec(self) -> EnvSpec:
        """A run that pretrained has stored it, and so needs no environment."""
        stored = self.checkpoint.state.get("spec")
        return TypeAdapter(EnvSpec).validate_python(stored) if stored else self.env.spec

    def as_a_player(self) -> Self:
        """Refuse a run that has pretrained, whose policy has learnt nothing."""
        if self.config.data:
            raise ConfigError(
                f"{self.directory} has pretrained an encoder, and has no policy to play. Use "
                "`rl-repr probe`, or train from it with init.run."
            )
        return self

    def branch_name(self, branch: str | None = None) -> str:
        """That of the policy's encoders, or its default one."""
        if self.config.env.observation == "state":
            raise ConfigError(f"{self.directory} learnt from states, so it has no encoder.")
        if not (present := self.policy.branches()):
            raise ConfigError(f"The policy of {self.directory} has no encoder.")
        if (chosen := branch or next(iter(present))) not in present:
            raise ConfigError(
                f"{self.directory} has no {chosen!r} branch, only {' and '.join(present)}."
            )
        return chosen

    @cached_property
    def has_masks(self) -> bool:
        """Whether a game begins with an action mask."""
        if not self.config.env.obeys_masks or self.env.spec.continuous:
            return False
        with closing(make_env(self.config.env)) as env:
            env.reset(0)
            return env.mask is not None

    @cached_property
    def policy(self) -> Policy:
        policy = build_policy(self.config, self.spec)
        policy.load(self.checkpoint.policy_weights())
        return policy


def _checkpoint(directory: Place, step: int | None) -> Checkpoint:
    alone = any((directory / name).is_file() for name in (MANIFEST, "state.json"))
    alone = alone and not (directory / CHECKPOINTS).is_dir()
    if step is None:
        return Checkpoint(directory) if alone else load_newest(directory / CHECKPOINTS)
    paths = [directory] if alone else newest_first(directory / CHECKPOINTS)
    if path := next((path for path in paths if steps_of(path) == step), None):
        return Checkpoint(path)
    kept = ", ".join(map(str, sorted(set(map(steps_of, paths))))) or "none"
    raise ConfigError(f"{directory} has no checkpoint of step {step}. It has: {kept}.")
