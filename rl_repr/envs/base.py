"""The interface that every environment offers to collectors and the evaluator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

if TYPE_CHECKING:
    import gymnasium as gym

# An index, or a vector in [−1, 1] that the environment maps onto its own bounds.
Action = int | np.ndarray


@dataclass(frozen=True)
class EnvSpec:
    """The shapes that networks are built for.

    Attributes:
        frame_shape: (C, H, W) for one preprocessed frame, or (D,) for a state.
        actions: The number of discrete actions, or the width of a continuous one.
    """

    frame_shape: tuple[int, ...]
    actions: int
    continuous: bool = False

    @property
    def frame_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if len(self.frame_shape) == 3 else np.float32)


class Outcome(NamedTuple):
    """The result of one agent step, which repeats an action for several frames.

    Attributes:
        frame: [C, H, W] uint8, or a [D] state. When the game is cut short, this is its last
            frame. At game over it may be stale, as Atari's is.
        reward: The raw reward, summed over repeats.
        terminated: The game is over.
        truncated: The game reached its own time limit or `env.max_episode_frames`.
        capped: The game was truncated by `env.max_episode_frames`.
        life_lost: The number of lives fell.
    """

    frame: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    capped: bool
    life_lost: bool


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
        to_frame: Preprocesses such an observation. It holds no emulator, so it can be pickled.
    """

    spec: EnvSpec
    to_frame: Callable[[Any], np.ndarray]
    observation: Any
    lives: int | None

    def reset(self, seed: int | None = None) -> np.ndarray:
        """Start a game and return its first frame."""

    def step(self, action: Action) -> Outcome: ...

    def close(self) -> None: ...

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


class ActionRange:
    """Scales a policy's actions from [−1, 1] to an environment's bounds, of any shape."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._low, self._high = low, high
        self.size = low.size

    def scale(self, action: Action) -> np.ndarray:
        share = (np.asarray(action, np.float64).reshape(self._low.shape) + 1) / 2
        scaled = (1 - share) * self._low + share * self._high
        return np.asarray(scaled.clip(self._low, self._high), self._low.dtype)
