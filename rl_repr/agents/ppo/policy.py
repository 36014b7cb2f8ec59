"""The actor-critic network, and how it acts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from rl_repr.agents.base import Decision, Policy
from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.agents.reward_scale import RewardScale
from rl_repr.envs import EnvSpec
from rl_repr.networks.heads import ActorCriticHead
from rl_repr.networks.latent_cache import FrameCache, LatentCache
from rl_repr.objectives.tempal import Embedder, HistoryBranch

if TYPE_CHECKING:
    from rl_repr.config import Config


class PPOPolicy(Policy):
    """Figure 2 of TempAl. Plain PPO is its instant branch alone.

    Attributes:
        encoder, head: The instant branch, which sees the frame stack; None if it is ablated.
        embedder, history: TempAl's encoder, and the branch that sees its embeddings; or None.
    """

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__()
        assert isinstance(config.agent, PPOConfig)
        tempal = config.history
        self.actions = spec.actions
        self.random_steps = config.warmup_steps
        self.augmentation = config.augmentation
        self.stack_length = config.env.frame_stack
        self.history_length = 0 if tempal is None else tempal.history_length

        self.encoder = self.head = self.embedder = self.history = None
        if tempal is None or tempal.branches == "ensemble":
            self.encoder = encoder = config.build_encoder(spec)
            encoder.make_orthogonal()
            self.head = ActorCriticHead(
                inputs=math.prod(encoder.latent_shape),
                hidden=config.agent.hidden_size,
                actions=spec.actions,
            )
        if tempal is not None:
            self.embedder = Embedder(spec.frame_shape, tempal)
            self.history = HistoryBranch(tempal, spec.actions)
        self.scale = RewardScale(measured=config.agent.scale_rewards)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def measure(self, returns: Tensor) -> None:
        """Fit the unit to more returns, and keep what the values mean."""
        outputs: list[nn.Module] = [] if self.head is None else [self.head.value]
        outputs += [] if self.history is None else [self.history.value[-1]]
        self.scale.measure(returns, outputs)

    def forward(self, latent: Tensor | None, history: Tensor | None) -> tuple[Tensor, Tensor]:
        """Average the branches' logits and values.

        Args:
            latent: [B, d, h, w] from `encoder`.
            history: [B, N, D] from `embedder`.

        Returns:
            [B, actions] log-probabilities, and [B] values in the unit of `scale`.
        """
        branches = ((self.head, latent), (self.history, history))
        outputs = [branch(inputs) for branch, inputs in branches if branch is not None]
        logits, values = (torch.stack(parts).mean(dim=0) for parts in zip(*outputs, strict=True))
        return logits.log_softmax(dim=1), values

    def player(
        self, rng: np.random.Generator, *, training: bool, greedy: bool = False
    ) -> PPOPlayer:
        random_steps = self.random_steps if training else 0
        return PPOPlayer(self, rng, random_steps=random_steps, greedy=greedy and not training)

    def outputs(self, latent: Tensor | None, history: Tensor | None) -> dict[str, Tensor]:
        log_probabilities, _ = self(latent, history)
        return {"action": log_probabilities.argmax(dim=1), "log_probabilities": log_probabilities}

    def evaluation_settings(self) -> dict[str, float | bool]:
        return {"epsilon": 0, "noise": False, "sampled": True}


class PPOPlayer:
    """Samples from the policy, in evaluation too, and records what PPO's loss needs."""

    def __init__(
        self, policy: PPOPolicy, rng: np.random.Generator, *, random_steps: int, greedy: bool
    ) -> None:
        self._greedy = greedy
        self._policy = policy
        self._rng = rng
        self._random_steps = random_steps
        self._latents = (
            None if policy.encoder is None else LatentCache(policy.encoder, policy.augmentation)
        )
        self._embeddings = None if policy.embedder is None else FrameCache(policy.embedder)

    def act(self, stacks: np.ndarray, run_step: int) -> Decision:
        count, choices = len(stacks), self._policy.actions
        if run_step < self._random_steps:
            log_probabilities = np.full((count, choices), -math.log(choices), np.float32)
            values = np.zeros(count, np.float32)
        else:
            log_probabilities, values = (output.numpy() for output in self._look(stacks))
        # The largest logit under Gumbel noise is a sample from the softmax.
        noise = 0 if self._greedy else self._rng.gumbel(size=(count, choices))
        actions = (log_probabilities + noise).argmax(axis=1)
        chosen = log_probabilities[np.arange(count), actions]
        return Decision(actions, {"log_probability": chosen, "value": values})

    @torch.inference_mode()
    def _look(self, stacks: np.ndarray) -> tuple[Tensor, Tensor]:
        policy, latent, history = self._policy, None, None
        if self._latents is not None:
            latent = self._latents.encode(stacks[:, -policy.stack_length :], policy.version)
        if self._embeddings is not None:
            assert policy.embedder is not None
            frames = stacks[:, -policy.history_length :]
            history = self._embeddings.encode(frames, int(policy.embedder.version))
        log_probabilities, values = policy(latent, history)
        # Stored in the environment's units, since the learner's may have moved by then.
        return log_probabilities, values * policy.scale.unit
