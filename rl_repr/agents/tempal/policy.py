"""Figure 2 of the paper: PPO's network as the instant branch, beside a history branch."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rl_repr.agents.frame_cache import FrameCache, shift_in
from rl_repr.agents.policy import Branch, Decision, Exploration, State
from rl_repr.agents.ppo.policy import PPOPolicy
from rl_repr.agents.tempal.networks import Embedder, HistoryBranch
from rl_repr.agents.tempal.settings import history_settings
from rl_repr.networks.distributions import Categorical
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
        self.head = self.embedder = self.history = None  # type: ignore[assignment]
        if self.tempal is None or self.tempal.branches == "ensemble":
            super().build_networks()
        if self.tempal is not None:
            self.embedder = Embedder(self.spec.frame_shape, self.tempal)
            self.history = HistoryBranch(self.tempal, self.spec.actions)

    def forward(
        self, latent: Tensor | None, history: Tensor | None = None
    ) -> tuple[Categorical, Tensor]:
        """Average the branches' logits and values, given a latent and [B, N, D] embeddings."""
        branches = ((self.head, latent), (self.history, history))
        outputs = [branch(inputs) for branch, inputs in branches if branch is not None]
        logits, values = (torch.stack(parts).mean(dim=0) for parts in zip(*outputs, strict=True))
        return Categorical(logits.log_softmax(dim=1)), values

    def initial_state(self, count: int) -> State:
        if (tempal := self.tempal) is None:
            return {}
        return {"history": torch.zeros(count, tempal.history_length, tempal.embedding_size)}

    def act(
        self, observation: Tensor, state: State, first: Tensor, exploration: Exploration | None
    ) -> tuple[Decision, State]:
        if self.tempal is None:
            return super().act(observation, state, first, exploration)
        frame = observation[:, -1]
        cache = FrameCache("history", self.embedder, self.run.env.padding == "repeat")
        if torch.compiler.is_exporting():  # its weights never change, so it needs no frames
            new = {"history": cache.advance(state["history"], frame, first)}
        else:
            new = {"frames": self._recent_frames(frame, state, first)}
            if exploration and exploration.training and exploration.steps < self.warmup_steps:
                shape = len(frame), self.spec.actions
                uniform = Categorical(torch.full(shape, -math.log(self.spec.actions)))
                return self.decide(uniform, torch.zeros(len(frame)), exploration), new
            new |= cache.update(new["frames"], state, first, int(self.embedder.version))
        latent, cached = (None, {}) if self.head is None else self.encode(observation, state, first)
        distribution, values = self(latent, new["history"])
        return self.decide(distribution, values, exploration), new | cached

    def trained_networks(self) -> list[nn.Module]:
        return [one for one in (self.encoder, self.head, self.history) if one is not None]

    def value_layers(self) -> list[nn.Module]:
        instant = [] if self.head is None else super().value_layers()
        return instant + ([] if self.history is None else [self.history.value[-1]])

    def branches(self) -> dict[str, Branch]:
        if self.tempal is None:
            return super().branches()
        history = Branch(self.embedder, 1, (self.tempal.embedding_size,), self._embed)
        return {"history": history} | super().branches()

    def _recent_frames(self, frame: Tensor, state: State, first: Tensor) -> Tensor:
        """[N, history_length, C, H, W] bytes, which end on the [N, C, H, W] newest."""
        padding = frame if self.run.env.padding == "repeat" else torch.zeros_like(frame)
        blank = padding[:, None].expand(-1, self.tempal.history_length, -1, -1, -1)
        return shift_in(state.get("frames", blank), frame, padding, first)

    def _embed(self, stacks: Tensor) -> Tensor:
        return self.embedder(to_unit_range(stacks[:, 0]))
