"""What every environment looks like to collectors and the evaluator."""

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
        frame_shape: (C, H, W) of one preprocessed frame, or (D,) of a state.
        actions: The number of discrete actions, or the width of a continuous one.
    """

    frame_shape: tuple[int, ...]
    actions: int
    continuous: bool = False

    @property
    def frame_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if len(self.frame_shape) == 3 else np.float32)


class Outcome(NamedTuple):
    """The result of one decision.

    Attributes:
        frame: [C, H, W] uint8, or a [D] state. When the game is cut short, this is its last
            frame. At game over it may be stale, as Atari's is.
        reward: The raw reward, summed over repeats.
        terminated: The game is over.
        truncated: The game was cut short, by its own time limit or by our cap.
        capped: It was our cap, `env.max_episode_frames`.
        life_lost: The number of lives fell.
    """

    frame: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    capped: bool
    life_lost: bool


class Picture(NamedTuple):
    """[H, W, 3] bytes, and the seconds that one decision lasts."""

    pixels: np.ndarray
    seconds: float


class Env(Protocol):
    """One game at a time; it never resets by itself.

    Training needs only frames and `step`. The rest serves people, who deal in the environment's
    *own* observations and actions.

    Attributes:
        observation: The newest own observation.
        lives: None if the game has none.
        to_frame: What a policy sees of an own observation. It holds no emulator, so it pickles.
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
        """Of observations and of actions."""

    def own_action(self, action: Action) -> Any:
        """What a policy's action means here. It works after `close` too."""

    def step_own(self, action: Any) -> Outcome:
        """`step`, for an own action."""

    def picture(self) -> Picture:
        """The game as a person would watch it. It must have been made `filmed`."""


@runtime_checkable
class Threaded(Protocol):
    """An environment that steps on a thread of its own: `step` is `send`, then `receive`."""

    def send(self, action: Action) -> None: ...

    def receive(self) -> Outcome: ...


class ActionRange:
    """Maps −1 and 1 exactly onto each element's bounds, which may have any shape."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._low, self._high = low, high
        self.size = low.size

    def scale(self, action: Action) -> np.ndarray:
        share = (np.asarray(action, np.float64).reshape(self._low.shape) + 1) / 2
        scaled = (1 - share) * self._low + share * self._high
        return np.asarray(scaled.clip(self._low, self._high), self._low.dtype)
