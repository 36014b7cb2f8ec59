"""Acting on a world model's state, which is brought up to date with each frame."""

from abc import abstractmethod

import torch
from torch import Tensor

from rl_repr.agents.policy import Decision, Exploration, Observation, Policy, State
from rl_repr.agents.world_models.rssm import RSSM, ModelState
from rl_repr.networks.augment import centre
from rl_repr.networks.chance import CERTAIN, Chance
from rl_repr.networks.layers import flatten, to_unit_range
from rl_repr.objectives.host import action_vectors


class WorldModelPolicy(Policy):
    """A subclass builds the `encoder` and the `rssm`, and implements `decide`."""

    rssm: RSSM

    @abstractmethod
    def decide(
        self, state: ModelState, mask: Tensor | None, exploration: Exploration | None
    ) -> Decision:
        """Choose actions in [N] posterior states."""

    def initial_state(self, count: int) -> State:
        h, z = self.rssm.blank(count)
        return {"h": h, "z": z, "last_action": torch.zeros(count, self.spec.actions)}

    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        """The state is sampled in evaluation too. Only greedy play takes its likeliest value."""
        chance = chance_of(exploration)
        vectors = None if observation.vector is None else observation.vector[:, None]
        states, _ = self.rssm.observe(
            ModelState(state["h"], state["z"]),
            embeddings=self.embed(self.seen(observation.frames, chance), vectors),
            actions=state["last_action"][:, None],
            first=first[:, None],
            chance=chance,
        )
        h, z = states.h[:, 0], states.z[:, 0]
        decision = self.decide(ModelState(h, z), observation.mask, exploration)
        return decision, {"h": h, "z": z, "last_action": self.as_inputs(decision.actions)}

    def seen(self, frames: Tensor, chance: Chance) -> Tensor:
        """Stored [B, T, C, H, W] bytes as the model sees and reconstructs them, in [0, 1]."""
        pixels = centre(frames, self.run.augmentation).movedim(2, -1).contiguous()
        return to_unit_range(pixels).movedim(-1, 2)  # channels-last, as the convolutions are

    def embed(self, frames: Tensor, vectors: Tensor | None) -> Tensor:
        """[B, T, ...] `seen` frames, and any vectors that come with them, to [B, T, E]."""
        latents = self.encoder(frames.flatten(0, 1).unsqueeze(1)).latent
        return flatten(latents).unflatten(0, (-1, frames.shape[1]))

    def as_inputs(self, actions: Tensor) -> Tensor:
        """[B, ...] actions as the [B, ..., A] vectors that the model takes."""
        return action_vectors(actions, self.spec).clamp(-1, 1)  # as the environment does


def chance_of(exploration: Exploration | None) -> Chance:
    return CERTAIN if exploration is None else Chance(exploration.generator)
