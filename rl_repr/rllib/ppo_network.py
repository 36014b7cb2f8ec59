"""Our actor-critic with either method's loss, for PPO on both API stacks."""

from torch import Tensor, nn

from rl_repr.agents.tempal.policy import TempAlPolicy
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.objectives.combined import Metrics
from rl_repr.rllib.auxiliary import Batch, PSRLLoss, latent_of, start_from_pretrained, tempal_loss
from rl_repr.rllib.method import Method


class PPONetwork(nn.Module):
    def __init__(self, method: Method, config: RunConfig, spec: EnvSpec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        # Without a history, this is PPO's policy.
        self.policy = policy = TempAlPolicy(config, spec)
        if policy.embedder is not None:
            start_from_pretrained(policy.embedder, method, config)
        else:
            start_from_pretrained(policy.encoder, method, config)
            self.psrl = PSRLLoss(config, spec, policy.encoder, policy.head)

    def forward(self, observations: Tensor, history: Tensor | None) -> tuple[Tensor, Tensor]:
        """Map [B, H, W, F·C] bytes and a [B, N, D] history to log-probabilities and values."""
        policy, features = self.policy, None
        if policy.encoder is not None:
            features = policy.head.features(latent_of(policy.encoder, observations, self.config))
        distribution, values = policy(features, None, history)
        return distribution.log_probabilities, values

    def auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        if self.policy.embedder is None:
            return self.psrl(batch)
        return tempal_loss(self.policy.embedder, batch, self.config)
