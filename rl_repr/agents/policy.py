"""The part of an agent that acts: in collectors, in evaluation and in an exported graph."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rl_repr.agents.frame_cache import FrameCache
from rl_repr.compute.seeding import draw_seed
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError, Diverged
from rl_repr.experience import Weights, split_frames, within
from rl_repr.networks.augment import centre
from rl_repr.networks.encoders import FrameEncoder
from rl_repr.networks.layers import to_unit_range
from rl_repr.networks.normalizer import Normalizer
from rl_repr.settings.schedules import Schedule, value_at

# What a policy remembers from step to step. Each tensor has one row for each environment.
State = dict[str, Tensor]


class Observation(NamedTuple):
    """What N environments show a policy. States and vectors are normalised already.

    Attributes:
        frames: The last F frames: [N, F, C, H, W] bytes of images or grids, or [N, F, D] states.
        vector: [N, F·D] the vectors that came with those images or grids, if any did.
        mask: [N, actions] bool, True where a choice is allowed. None allows them all.
    """

    frames: Tensor
    vector: Tensor | None = None
    mask: Tensor | None = None


class Decision(NamedTuple):
    """What a policy chose for N environments.

    Attributes:
        actions: [N] indices, [N, parts] indices if they are multi-discrete, or [N, A] numbers, of
            which −1 and 1 stand for the bounds.
        extras: [N, ...] tensors. Rollouts store those of training, and an exported graph gives
            those of greedy play as outputs.
    """

    actions: Tensor
    extras: dict[str, Tensor]


@dataclass
class Exploration:
    """Where a policy takes its random numbers from. Runs repeat only if it uses no others.

    Attributes:
        training: False in evaluation.
        steps: The run's steps so far, over all environments.
    """

    rng: np.random.Generator
    training: bool
    steps: int = 0

    @cached_property
    def generator(self) -> torch.Generator:
        """A generator for torch, which is seeded from `rng` when it is first used."""
        return torch.Generator().manual_seed(draw_seed(self.rng))

    def save(self) -> dict[str, np.ndarray]:
        arrays = {"rng": np.frombuffer(json.dumps(self.rng.bit_generator.state).encode(), np.uint8)}
        if "generator" in vars(self):
            arrays["generator"] = self.generator.get_state().numpy()
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "generator" in arrays:
            self.generator.set_state(torch.tensor(arrays["generator"]))
        self.rng.bit_generator.state = json.loads(arrays["rng"].tobytes())


class Branch(NamedTuple):
    """An encoder as `load_encoder` offers it. `features` maps [B, frames, ...] bytes to [B, D]."""

    network: nn.Module
    frames: int
    latent_shape: tuple[int, ...]
    features: Callable[[Tensor], Tensor]


class Policy(nn.Module, ABC):
    """The networks that choose actions. The learner broadcasts their weights and no others.

    Attributes:
        config: The agent's settings. Read a scheduled one through `value_of`.
        run: All the run's settings.
        encoder: The `Encoder` of frame stacks, which a subclass builds if it has one.
        normalizer: That of states or vectors; None if there are none or `env.normalize` is off.
        vector_size: The width of `Observation.vector`, or 0.
        version: That of the loaded weights; None in the learner, where they keep changing.
        why_not_exported: Set this if greedy play cannot be a graph, to the reason.
    """

    version: int | None = None
    why_not_exported: ClassVar[str | None] = None

    def __init__(self, run: RunConfig, spec: EnvSpec) -> None:
        super().__init__()
        self.config: Any = run.agent
        self.run, self.spec, self.warmup_steps = run, spec, run.warmup_steps
        self.encoder: Any = None
        self.vector_size = run.env.frame_stack * spec.vector_size
        self.normalizer = None
        if run.env.has_vector and run.env.normalize:
            frozen = run.env.main == "state" and run.init is not None and run.init.frozen
            size = spec.vector_size or spec.frame_shape[0]
            self.normalizer = Normalizer(size, spec.flags, frozen=frozen)

    @abstractmethod
    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        """Choose an action for each of N environments, and return the state for the next step.

        Args:
            state: What the last call returned, or `initial_state`. The caller keeps it, and may
                drop the rows of environments that have finished.
            first: [N] bool, True where an episode begins, so that its row of `state` is stale.
            exploration: None asks for the greedy action. That path is what gets exported, so it
                must consist of tensor operations alone.
        """

    def initial_state(self, count: int) -> State:
        """The state of `count` environments before their first step. An export carries these."""
        return {}

    def encode(self, observation: Observation, state: State, first: Tensor) -> tuple[Tensor, State]:
        """The [N, d, h, w] latent to act on, and the entries of the next state that it needs."""
        seen, encoder = centre(observation.frames, self.run.augmentation), self.encoder
        if not isinstance(encoder, FrameEncoder) or torch.compiler.is_exporting():
            return encoder(to_unit_range(seen)).latent, {}
        cache = FrameCache("frame_latents", encoder.convolve, self.run.env.padding == "repeat")
        state = cache.update(seen, state, first, self.version)
        return encoder.fuse(state[cache.name]), state

    def normalized(self, frames: Tensor, vectors: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Standardise the [..., D] vectors, or the frames if they are states."""
        if self.normalizer is None:
            return frames, vectors
        if vectors is None:
            return self.normalizer(frames), None
        return frames, self.normalizer(vectors)

    def observe(self, frames: Tensor, vectors: Tensor | None, mask: Tensor | None) -> Observation:
        """Make what `act` takes of raw [N, F, ...] stacks."""
        frames, vectors = self.normalized(frames, vectors)
        return Observation(frames, None if vectors is None else vectors.flatten(1), mask)

    def value_of(self, setting: Any, exploration: Exploration) -> Any:
        """What a scheduled setting has come to at this step."""
        if isinstance(setting, Schedule) and setting.unit == "updates":
            raise ConfigError(f"A policy counts no updates, so write `{setting}` in steps.")
        return value_at(setting, steps=exploration.steps, updates=0)

    def evaluation_settings(self) -> dict[str, float | bool]:
        """How the policy plays in evaluation. It is stated beside every score."""
        return {"epsilon": 0, "noise": False, "sampled": False}

    def branches(self) -> dict[str, Branch]:
        """The encoders that can be used by themselves. The first is the default."""
        if (encoder := self.encoder) is None:
            return {}
        frames = self.run.env.frame_stack
        return {"instant": Branch(encoder, frames, encoder.latent_shape, self._features)}

    def load(self, weights: Weights) -> None:
        """Take on published weights, unless this version is already loaded. For CPU policies."""
        if weights.version == self.version:
            return
        for name, tensor in self.state_dict(keep_vars=True).items():
            array = weights.arrays[name]
            # Buffers are always copied, so that acting can never change the learner's.
            if weights.lent and isinstance(tensor, nn.Parameter):
                tensor.data = torch.from_numpy(array)
            else:
                np.copyto(tensor.detach().numpy(), array)
        self.version = weights.version

    def _features(self, stacks: Tensor) -> Tensor:
        return self.encoder(to_unit_range(centre(stacks, self.run.augmentation))).latent.flatten(1)


class Player:
    """Holds a policy's state for `count` environments, and acts on their numpy arrays."""

    def __init__(self, policy: Policy, count: int, exploration: Exploration | None) -> None:
        self.policy, self.exploration = policy, exploration
        self.state = policy.initial_state(count)

    @torch.inference_mode()
    def act(
        self, stacks: np.ndarray, first: np.ndarray, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """[N, ...] actions and extras. The policy gets copies, since environments reuse arrays."""
        policy, masks = self.policy, None if masks is None or masks.all() else masks
        seen: list[Any] = [
            x if x is None else torch.tensor(x) for x in (*split_frames(stacks), masks)
        ]
        inputs = policy.observe(*seen), self.state, torch.tensor(first)
        (chosen, extras), self.state = policy.act(*inputs, self.exploration)
        if not np.isfinite(actions := chosen.numpy().copy()).all():  # or the task gets the blame
            raise Diverged("Training diverged: the policy's actions are not finite.")
        if masks is not None:
            places = actions.reshape(len(masks), -1) + policy.spec.first_choices
            if not np.take_along_axis(masks, places, axis=1).all():
                raise ConfigError(
                    f"{type(policy).__name__} chose an action that {policy.run.env.id} had masked. "
                    "Make it obey `observation.mask`, or set env.masks=false."
                )
        return actions, {name: x.numpy().copy() for name, x in extras.items()}

    def save(self) -> dict[str, np.ndarray]:
        """The state, with its layout in memory, which can decide how a layer rounds."""
        arrays = {}
        for name, tensor in self.state.items():
            arrays[f"state/{name}"] = tensor.detach().numpy().copy()
            arrays[f"strides/{name}"] = np.array(torch.empty_like(tensor).stride())
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.state = {}
        for name, array in within(arrays, "state").items():
            values, strides = torch.tensor(array), arrays[f"strides/{name}"].tolist()
            self.state[name] = values.new_empty_strided(values.shape, strides).copy_(values)

    def rewind(self, state: State, *, except_for: list[int]) -> None:
        """Give an earlier state back to the environments that have not taken their actions."""
        for name, earlier in state.items():
            if name in self.state and self.state[name].shape == earlier.shape:
                merged = earlier.clone()
                merged[except_for] = self.state[name][except_for]
                self.state = self.state | {name: merged}

    def keep(self, rows: list[int]) -> None:
        """Go on with only those of the environments."""
        self.state = {name: tensor[rows] for name, tensor in self.state.items()}
