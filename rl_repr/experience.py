"""What travels between collectors, replay and the learner.

An *episode* here is what the learner sees as one: a game, or one life of it when a lost life is
terminal. A *frame* is one step's observation. It is a channels-first image or grid of bytes, a
state of floats, or a numpy record of an `image` and a `vector`. Replay treats them all alike, and
records are split into two arrays only when they reach a network.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

Array = TypeVar("Array")
Other = TypeVar("Other")

# The extras that hold the action masks before and after each step, where there can be masks.
MASK, NEXT_MASK = "action_mask", "next_action_mask"


def record_dtype(image_shape: tuple[int, ...], vector_size: int) -> np.dtype:
    fields = [("image", np.uint8, image_shape), ("vector", np.float32, (vector_size,))]
    return np.dtype(fields, align=True)


def frame_with_vector(image: np.ndarray, vector: np.ndarray) -> np.ndarray:
    record = np.zeros((), record_dtype(image.shape, len(vector)))
    record["image"], record["vector"] = image, vector
    return record


def split_frames(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the images or states, and the vectors if the frames are records."""
    if frames.dtype.names is None:
        return frames, None
    return frames["image"].copy(), frames["vector"].copy()


@dataclass(frozen=True)
class Chunk:
    """T consecutive steps of one environment.

    Each step carries the frame that *followed* its action, so a transition is whole on arrival
    and an episode's true final frame needs no special case.

    Attributes:
        env_id: The environment.
        first_step: How many steps that environment took before this chunk.
        version: The version of the weights that chose the actions, or [T] for each its own.
        frames: [T, C, H, W] the frame after each action.
        openings: The frame that a reset showed, by the index of the step that first acted on it.
        actions: [T, ...].
        rewards: [T] raw rewards.
        terminal: [T] bool, True where nothing follows. A time limit is not terminal.
        ages: [T] steps since the episode began; 0 marks a boundary of any kind.
        extras: [T, ...] arrays from the policy, such as log-probabilities.
    """

    env_id: int
    first_step: int
    version: int | np.ndarray
    frames: np.ndarray
    openings: dict[int, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    ages: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def since(self, step: int) -> "Chunk":
        """Without any steps before that one of its environment's."""
        cut = max(step - self.first_step, 0)
        columns = {name: x[cut:] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(
            self,
            **columns,  # type: ignore[arg-type]
            first_step=self.first_step + cut,
            openings={index - cut: x for index, x in self.openings.items() if index >= cut},
            extras={name: values[cut:] for name, values in self.extras.items()},
        )


@dataclass(frozen=True)
class ClipSpec:
    """The shape of the clips that an agent and its objectives need.

    Attributes:
        history: Frames up to and including the one that the step's action was chosen from.
        future: Frames after that one.
        horizon: The most steps from the sampled step to its bootstrap stack: the largest n of an
            n-step return. It is 0 for an agent that needs no such stack.
        repeat_first: An episode's first frame pads its stacks, in place of black ones.
    """

    history: int
    future: int
    horizon: int
    repeat_first: bool = False

    @property
    def steps(self) -> int:
        """Steps that a clip covers, the sampled one included."""
        return max(self.future, self.horizon)


@dataclass(frozen=True)
class Clips(Generic[Array]):
    """B clips of K = `ClipSpec.steps` steps. Whatever lies outside the episode is padding.

    Attributes:
        frames: [B, history + future, C, H, W].
        bootstrap: [B, history, C, H, W] the stack after the last valid step of the horizon.
        actions: [B, K, ...].
        rewards: [B, K] raw rewards.
        terminal: [B, K] bool.
        valid: [B, K] bool, False past the end of the episode.
        bootstrap_mask: [B, A] bool, True for the actions allowed at the bootstrap stack. None
            allows them all.
        vectors, bootstrap_vectors: [B, ..., D] for each of `frames` and `bootstrap`, where a
            vector comes with each image.
    """

    frames: Array
    bootstrap: Array
    actions: Array
    rewards: Array
    terminal: Array
    valid: Array
    bootstrap_mask: Array | None = None
    vectors: Array | None = None
    bootstrap_vectors: Array | None = None

    def map(self, function: Callable[..., Other], *others: "Clips[Array]") -> "Clips[Other]":
        """Apply `function` to each array, together with the same array of `others`."""
        columns = zip(*(vars(part).values() for part in (self, *others)), strict=True)
        mapped: list[Any] = [None if one[0] is None else function(*one) for one in columns]
        return Clips(*mapped)

    def split(self: "Clips[np.ndarray]") -> "Clips[np.ndarray]":
        """Move the vectors of records into their own arrays."""
        frames, vectors = split_frames(self.frames)
        bootstrap, later = split_frames(self.bootstrap)
        return replace(
            self, frames=frames, vectors=vectors, bootstrap=bootstrap, bootstrap_vectors=later
        )


@dataclass(frozen=True)
class Draw:
    """B sampled steps.

    Attributes:
        envs: [B] environment ids.
        steps: [B] positions in those environments' streams, counted from the start of the run.
        weights: [B] importance weights, the largest being 1.
    """

    envs: np.ndarray
    steps: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Rollout(Generic[Array]):
    """The same T steps of all E environments, across episodes, with each frame once.

    Attributes:
        frames: [N, C, H, W]. The first is black, and stands for whatever precedes an episode.
        histories: [E, T, L] indices into `frames`, ending on the frame that each step acted on.
        bootstraps: [K, L] the histories that follow the K `cut` steps, in row-major order.
        actions: [E, T, ...].
        rewards: [E, T] raw rewards.
        terminal: [E, T] bool, True where nothing follows.
        cut: [E, T] bool, True where a time limit or the rollout's end hides what follows.
        versions: [E, T] weight versions.
        extras: [E, T, ...] arrays.
        vectors: [N, D] for each of `frames`, where a vector comes with each image.
    """

    frames: Array
    histories: Array
    bootstraps: Array
    actions: Array
    rewards: Array
    terminal: Array
    cut: Array
    versions: Array
    extras: dict[str, Array]
    vectors: Array | None = None

    def map(self, function: Callable[[Array], Other]) -> "Rollout[Other]":
        """Apply `function` to each array."""
        present = {name: x for name, x in vars(self).items() if name != "extras" and x is not None}
        arrays = {name: function(x) for name, x in present.items()}
        return Rollout(**arrays, extras={key: function(x) for key, x in self.extras.items()})


@dataclass(frozen=True)
class WindowSpec:
    """The batches of windows that an agent asks for.

    Attributes:
        count, length: B and L of `Windows`.
        across_episodes: A window may begin anywhere. Otherwise it lies within one episode, or, if
            that is too short to hold it, begins with the episode and runs on into the next.
        newest_first: Steps that no window has served yet come first, wherever episodes end.
        extras: Those of the policy's extras to serve with each window's first row.
    """

    count: int
    length: int
    across_episodes: bool = False
    newest_first: bool = False
    extras: tuple[str, ...] = ()


class Windows(NamedTuple, Generic[Array]):
    """B windows of L consecutive frames. An episode's final frame has a row of its own.

    Attributes:
        frames: [B, L, C, H, W].
        actions: [B, L, ...] the action that led to each frame; 0 where `first`.
        rewards: [B, L] the raw reward for arriving at it; 0 where `first`.
        first, last: [B, L] bool, True at an episode's first frame, and at its final one.
        terminal: [B, L] bool, True at a final frame unless a time limit ended the episode.
        extras: [B, ...] what the policy stored when it acted on row 0, as since revised.
        masks: [B, L, A] bool, True for the actions allowed at each frame. None allows them all.
        vectors: [B, L, D] for each of `frames`, where a vector comes with each image.
    """

    frames: Array
    actions: Array
    rewards: Array
    first: Array
    last: Array
    terminal: Array
    extras: dict[str, Array]
    masks: Array | None = None
    vectors: Array | None = None

    def map(self, function: Callable[[Array], Other]) -> "Windows[Other]":
        """Apply `function` to each array."""
        arrays: dict[str, Any] = self._replace(extras=None)._asdict()  # type: ignore[arg-type]
        mapped: Any = {name: function(x) for name, x in arrays.items() if x is not None}
        return Windows(**mapped, extras={name: function(x) for name, x in self.extras.items()})


@dataclass(frozen=True)
class Weights:
    """A policy's state after `version` rounds of updates.

    Attributes:
        lent: The arrays are the learner's own, so they hold only until its next update.
    """

    version: int
    arrays: dict[str, np.ndarray]
    lent: bool = False


def under(folder: object, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The same arrays, named `FOLDER/NAME`, so that several mappings can share one flat file."""
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def within(arrays: Mapping[str, Array], folder: object) -> dict[str, Array]:
    """Undo `under`."""
    prefix = f"{folder}/"
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def sha256(arrays: Mapping[str, np.ndarray]) -> str:
    """A digest of names, shapes and values."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
