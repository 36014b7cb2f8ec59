"""Our actor-critic with either method's loss, for PPO on both API stacks."""

from torch import Tensor, nn

from rl_repr.agents.ppo.policy import PPOPolicy
from rl_repr.config import Config
from rl_repr.envs import EnvSpec
from rl_repr.objectives.combined import Metrics
from rl_repr.rllib.auxiliary import Batch, PSRLLoss, latent_of, start_from_pretrained, tempal_loss
from rl_repr.rllib.method import Method


class PPONetwork(nn.Module):
    def __init__(self, method: Method, config: Config, spec: EnvSpec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.policy = policy = PPOPolicy(config, spec)
        if policy.embedder is not None:
            start_from_pretrained(policy.embedder, method, config)
        else:
            assert policy.encoder is not None
            assert policy.head is not None
            start_from_pretrained(policy.encoder, method, config)
            self.psrl = PSRLLoss(config, spec, policy.encoder, policy.head)

    def forward(self, observations: Tensor, history: Tensor | None) -> tuple[Tensor, Tensor]:
        """[B, H, W, F·C] bytes and TempAl's [B, N, D] to log-probabilities and [B] values."""
        encoder = self.policy.encoder
        latent = None if encoder is None else latent_of(encoder, observations, self.config)
        return self.policy(latent, history)

    def auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        if self.policy.embedder is None:
            return self.psrl(batch)
        return tempal_loss(self.policy.embedder, batch, self.config)
