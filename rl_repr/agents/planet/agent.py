"""PlaNet's update: the model's bound (eq. 3 of its paper), with no latent overshooting."""

from torch import Tensor

from rl_repr.agents.planet.config import PlaNetConfig
from rl_repr.agents.planet.policy import PlaNetPolicy
from rl_repr.agents.world_models.gaussian import GaussianAgent
from rl_repr.compute.acceleration import recordable
from rl_repr.compute.optimization import descend
from rl_repr.experience import Windows
from rl_repr.objectives.combined import Metrics


class PlaNet(GaussianAgent):
    Config = PlaNetConfig
    Policy = PlaNetPolicy

    @recordable
    def update(self, windows: Windows[Tensor]) -> tuple[Metrics, dict[str, Tensor]]:
        context = self.context(windows)
        windows = windows._replace(rewards=self.scaled(windows.rewards))
        loss, metrics = self.model_loss(windows, self.filter(windows))
        loss, logged = self.with_objectives(loss, context)
        norm = descend(self.model_optimizer, loss, self.config.max_gradient_norm)
        metrics |= logged | self.finish_objectives(context)
        return metrics | {"loss/total": loss.detach(), "gradient_norm": norm}, {}

    def kl_loss(self, divergences: Tensor) -> Tensor:
        """Each step has its own free nats."""
        return (divergences - self.config.free_nats).clamp(min=0).mean()
