"""PPO's policy, which SimPLe evaluates at a lower temperature."""

from torch import Tensor

from rl_repr.agents.policy import Decision, Exploration
from rl_repr.agents.ppo.policy import PPOPolicy
from rl_repr.errors import ConfigError
from rl_repr.networks.distributions import Categorical, Distribution


class SimPLePolicy(PPOPolicy):
    def forward(self, features: Tensor, mask: Tensor | None = None) -> tuple[Distribution, Tensor]:
        if mask is not None and self.version is not None:  # a collector gives none that allows all
            raise ConfigError(
                f"{self.run.env.id} masks actions, which SimPLe's model cannot foresee. Use the "
                "dreamerv3 recipe, or set env.masks=false."
            )
        return super().forward(features, mask)

    def decide(
        self,
        distribution: Distribution,
        values: Tensor,
        exploration: Exploration | None,
        recalled: dict[str, Tensor],
    ) -> Decision:
        if exploration and not exploration.training:
            logits = distribution[0] / self.config.eval_temperature
            distribution = Categorical(logits.log_softmax(dim=1))
        return super().decide(distribution, values, exploration, recalled)
