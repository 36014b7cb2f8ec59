"""Figure 2 of the paper: PPO's network as the instant branch, beside a history branch."""

from typing import Any

import torch
from torch import Tensor, nn

from rl_repr.agents.frame_cache import FrameCache, shift_in
from rl_repr.agents.policy import Branch, Decision, Exploration, Observation, State
from rl_repr.agents.ppo.policy import PPOPolicy
from rl_repr.agents.tempal.networks import Embedder, HistoryBranch
from rl_repr.agents.tempal.settings import history_settings
from rl_repr.networks.distributions import Distribution
from rl_repr.networks.layers import to_unit_range


class TempAlPolicy(PPOPolicy):
    """Its state is the `history` of embeddings, and their `frames` for when the weights change.

    Attributes:
        encoder, head: The instant branch, which sees the frame stack; None if it is ablated.
        embedder, history: E, and the branch that sees its embeddings; None if they are ablated.
    """

    embedder: Any
    history: Any

    def build_networks(self) -> None:
        self.tempal: Any = history_settings(self.run)
        self.head = self.embedder = self.history = None
        if self.tempal is None or self.tempal.branches == "ensemble":
            super().build_networks()
        if self.tempal is not None:
            self.embedder = Embedder(self.spec.frame_shape, self.tempal, self.run.env.main)
            self.history = HistoryBranch(self.tempal, self.spec.actions)
            if self.normalizer is not None and self.run.env.main == "state":
                self.normalizer.frozen |= self.tempal.frozen

    def forward(
        self, features: Tensor | None, mask: Tensor | None = None, history: Tensor | None = None
    ) -> tuple[Distribution, Tensor]:
        """Average the branches' outputs, given the head's features and [B, N, D] embeddings."""
        branches = ((self.head, features), (self.history, history))
        outputs = [branch(inputs) for branch, inputs in branches if branch is not None]
        logits, values = (torch.stack(parts).mean(dim=0) for parts in zip(*outputs, strict=True))
        return self.action_model(logits, mask), values

    def initial_state(self, count: int) -> State:
        state = super().initial_state(count)
        if (tempal := self.tempal) is not None:
            state["history"] = torch.zeros(count, tempal.history_length, tempal.embedding_size)
        return state

    def act(
        self, observation: Observation, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        if self.tempal is None:
            return super().act(observation, state, first, exploration)
        frame, mask = observation.frames[:, -1], observation.mask
        cache = FrameCache("history", self.embedder, self.run.env.padding == "repeat")
        if torch.compiler.is_exporting():  # its weights never change, so it needs no frames
            new = {"history": cache.advance(state["history"], frame, first)}
        else:
            new = {"frames": self._recent_frames(frame, state, first)}
            if exploration and exploration.training and exploration.steps < self.warmup_steps:
                blind = self.action_model(torch.zeros(len(frame), self.spec.actions), mask)
                return self.decide(blind, torch.zeros(len(frame)), exploration, {}), state | new
            new |= cache.update(new["frames"], state, first, int(self.embedder.version))
        features, following, recalled = None, State(), State()
        if self.head is not None:
            features, following, recalled = self.perceive(observation, state, first)
        distribution, values = self(features, mask, new["history"])
        return self.decide(distribution, values, exploration, recalled), new | following

    def trained_networks(self) -> list[nn.Module]:
        return super().trained_networks() + ([] if self.history is None else [self.history])

    def value_layers(self) -> list[nn.Module]:
        instant = [] if self.head is None else super().value_layers()
        return instant + ([] if self.history is None else [self.history.value[-1]])

    def branches(self) -> dict[str, Branch]:
        if self.tempal is None:
            return super().branches()
        history = Branch(self.embedder, 1, (self.tempal.embedding_size,), self._embed)
        return {"history": history} | super().branches()

    def _recent_frames(self, frame: Tensor, state: State, first: Tensor) -> Tensor:
        """[N, history_length, ...] frames, which end on the [N, ...] newest."""
        padding = frame if self.run.env.padding == "repeat" else torch.zeros_like(frame)
        blank = padding[:, None].expand(-1, self.tempal.history_length, *frame.shape[1:])
        return shift_in(state.get("frames", blank), frame, padding, first)

    def _embed(self, stacks: Tensor) -> Tensor:
        return self.embedder(to_unit_range(stacks[:, 0]))
