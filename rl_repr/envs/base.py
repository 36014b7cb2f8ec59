"""The interface that every environment offers to collectors and the evaluator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rl_repr.experience import record_dtype

if TYPE_CHECKING:
    import gymnasium as gym

# An index, several indices, or a vector in [−1, 1] that the environment maps onto its own bounds.
Action = int | np.ndarray
ActionKind = Literal["discrete", "multi-discrete", "continuous"]
# Numbers by name, or Atari's 128 bytes under the name `ram`.
TrueState = Mapping[str, Any]


@dataclass(frozen=True)
class EnvSpec:
    """The shapes that networks are built for.

    Attributes:
        frame_shape: (C, H, W) for one preprocessed image or grid, or (D,) for a state.
        actions: The number of discrete actions, or the width of a continuous one. For a
            multi-discrete action, it is the sum of `choices`.
        choices: The number of choices in each part of a multi-discrete action.
        vector_size: The length of the vector that comes with each image or grid, if one does.
        flags: The positions in that vector, or in a state, of numbers that are always 0 or 1.
        description: What a custom environment's observations hold, in one line.
    """

    frame_shape: tuple[int, ...]
    actions: int
    continuous: bool = False
    choices: tuple[int, ...] = ()
    vector_size: int = 0
    flags: tuple[int, ...] = field(default=(), repr=False)
    description: str = field(default="", compare=False)

    @property
    def action_kind(self) -> ActionKind:
        return "continuous" if self.continuous else "multi-discrete" if self.choices else "discrete"

    @property
    def first_choices(self) -> tuple[int, ...]:
        """Where each part of a multi-discrete action begins among the `actions` choices."""
        return tuple(accumulate(self.choices[:-1], initial=0))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of one stored frame. An image with its vector is a single record."""
        return () if self.vector_size else self.frame_shape

    @property
    def frame_dtype(self) -> np.dtype:
        if self.vector_size:
            return record_dtype(self.frame_shape, self.vector_size)
        return np.dtype(np.uint8 if len(self.frame_shape) == 3 else np.float32)

    @property
    def frame_bytes(self) -> int:
        return self.blank().nbytes

    def blank(self, *shape: int) -> np.ndarray:
        """Return [*shape] stored frames of zeros."""
        return np.zeros((*shape, *self.stored_shape), self.frame_dtype)

    def random_action(self, rng: np.random.Generator, mask: np.ndarray | None = None) -> Action:
        """Draw uniformly among the actions that an [actions] mask allows."""
        if self.continuous:
            return rng.uniform(-1, 1, self.actions)
        allowed = np.ones(self.actions, bool) if mask is None else mask
        parts = [rng.choice(np.flatnonzero(x)) for x in np.split(allowed, self.first_choices[1:])]
        return np.array(parts) if self.choices else int(parts[0])


class Outcome(NamedTuple):
    """The result of one agent step, which repeats an action for several frames.

    Attributes:
        frame: As `EnvSpec.blank` makes one. When the game is cut short, this is its last
            frame. At game over it may be stale, as Atari's is.
        reward: The raw reward, summed over repeats.
        terminated: The game is over.
        truncated: The game reached its own time limit or `env.max_episode_frames`.
        capped: The game was truncated by `env.max_episode_frames`.
        life_lost: The number of lives fell.
        info: When the game ends, the numbers in its last `info`.
    """

    frame: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    capped: bool
    life_lost: bool
    info: Mapping[str, float] = {}


class Picture(NamedTuple):
    """One frame of a video: [H, W, 3] bytes, and the seconds that one agent step lasts."""

    pixels: np.ndarray
    seconds: float


class Env(Protocol):
    """An environment that plays one game at a time and never resets by itself.

    Training needs only preprocessed frames and `step`. The rest serves users of a trained policy,
    who work with the environment's *own* observations and actions, before preprocessing.

    Attributes:
        observation: The latest observation, before preprocessing.
        lives: The lives left, or None if the game has no lives.
        mask: [spec.actions] bool, True where a choice is allowed now. None allows them all.
        to_frame: Preprocesses such an observation. It holds no emulator, so it can be pickled.
    """

    spec: EnvSpec
    to_frame: Callable[[Any], np.ndarray]
    observation: Any
    lives: int | None
    mask: np.ndarray | None

    def reset(self, seed: int | None = None) -> np.ndarray:
        """Start a game and return its first frame."""

    def step(self, action: Action) -> Outcome: ...

    def close(self) -> None: ...

    def true_state(self) -> TrueState:
        """What lies behind the latest frame. The settings must have had `recorded` set."""

    def own_spaces(self) -> "tuple[gym.Space, gym.Space]":
        """Return the environment's own observation space and action space."""

    def own_action(self, action: Action) -> Any:
        """Convert a policy's action to the environment's own. This works after `close` too."""

    def step_own(self, action: Any) -> Outcome:
        """Like `step`, but take one of the environment's own actions."""

    def picture(self) -> Picture:
        """Render the game for a video. The environment must have been made with `filmed`."""


@runtime_checkable
class Threaded(Protocol):
    """An environment that steps on a thread of its own: `step` is `send`, then `receive`."""

    def send(self, action: Action) -> None: ...

    def receive(self) -> Outcome: ...


@runtime_checkable
class Blindable(Protocol):
    """An environment whose rendering costs more than its steps. While `blind`, frames are black."""

    blind: bool


class ActionRange:
    """Scales a policy's actions from [−1, 1] to an environment's bounds, of any shape."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._low, self._high = low, high
        self.size = low.size

    def scale(self, action: Action) -> np.ndarray:
        share = (np.asarray(action, np.float64).reshape(self._low.shape) + 1) / 2
        scaled = (1 - share) * self._low + share * self._high
        return np.asarray(scaled.clip(self._low, self._high), self._low.dtype)

    def unscale(self, actions: np.ndarray) -> np.ndarray:
        """Undo `scale` for [N, ...] actions, which gives [N, size]."""
        middle, half = (self._high + self._low) / 2, (self._high - self._low) / 2
        centred = (actions - middle) / np.where(half > 0, half, 1)
        return centred.reshape(len(actions), -1).astype(np.float32)
