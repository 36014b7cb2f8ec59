"""PSRL with RLlib's SAC.

RLlib's own module gives the actor and each critic an encoder, so a loss on one would leave the
acting one untouched. Here they share ours, which the critics and PSRL train, as in the paper.
"""

from typing import Any

import torch
from ray.rllib.algorithms.sac.sac_learner import QF_PREDS, QF_TWIN_PREDS
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI, QNetAPI, TargetNetworkAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn
from torch.func import functional_call

from rl_repr.agents.sac.config import SACConfig
from rl_repr.agents.sac.networks import Critic
from rl_repr.agents.sac.policy import SACPolicy
from rl_repr.compute.optimization import frozen_copy
from rl_repr.objectives.combined import Metrics
from rl_repr.rllib.auxiliary import Batch, PSRLLoss, latent_of, start_from_pretrained
from rl_repr.rllib.modules import WithAuxiliaryLoss


class SACModule(TorchRLModule, WithAuxiliaryLoss, InferenceOnlyAPI, TargetNetworkAPI, QNetAPI):
    """Each of SAC's losses reaches only the networks that it should train."""

    def setup(self) -> None:
        method, config, spec = self.fitted()
        assert isinstance(config.agent, SACConfig)
        self.settings, self.action_dist_cls = config, TorchSquashedGaussian
        self.policy = SACPolicy(config, spec)
        start_from_pretrained(self.policy.encoder, method, config)
        self.critic = Critic(config.agent, self.policy.encoder, spec.actions)
        self.psrl = PSRLLoss(config, spec, self.policy.encoder, self.critic)

    def get_non_inference_attributes(self) -> list[str]:
        return ["critic", "psrl", "target_encoder", "target_critic"]

    def make_target_networks(self) -> None:
        self.target_encoder = frozen_copy(self.policy.encoder)
        self.target_critic = frozen_copy(self.critic)

    def get_target_network_pairs(self) -> list[tuple[Any, Any]]:
        return [(self.policy.encoder, self.target_encoder), (self.critic, self.target_critic)]

    def _forward(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        latent = self._latent(batch[Columns.OBS])
        return {Columns.ACTION_DIST_INPUTS: torch.cat(self.policy.actor(latent), dim=1)}

    def _forward_train(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        latent, following = self._latent(batch[Columns.OBS]), batch[Columns.NEXT_OBS]
        q_values = self.critic(latent, batch[Columns.ACTIONS])
        actions, log_density = self._sample(latent.detach())
        fixed = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        with torch.no_grad():
            next_actions, next_log_density = self._sample(self._latent(following))
            next_value = self.forward_target(
                {Columns.OBS: following, Columns.ACTIONS: next_actions}
            )
        return {
            QF_PREDS: q_values[:, 0],
            QF_TWIN_PREDS: q_values[:, 1],
            "q_curr": functional_call(self.critic, fixed, (latent.detach(), actions)).amin(dim=1),
            "logp_resampled": log_density,
            "q_target_next": next_value,
            "logp_next_resampled": next_log_density,
        }

    def forward_target(self, batch: Batch) -> Any:
        latent = latent_of(self.target_encoder, batch[Columns.OBS], self.settings)
        return self.target_critic(latent, batch[Columns.ACTIONS]).amin(dim=1)

    def compute_q_values(self, batch: Batch) -> Any:
        return self.critic(self._latent(batch[Columns.OBS]), batch[Columns.ACTIONS]).amin(dim=1)

    def auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        return self.psrl(batch)

    def _latent(self, observations: Tensor) -> Tensor:
        return latent_of(self.policy.encoder, observations, self.settings)

    def _sample(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        logits = torch.cat(self.policy.actor(latent), dim=1)
        return TorchSquashedGaussian.from_logits(logits).rsample_and_logp()


class SACLearner(SACTorchLearner):
    """Differentiates the total loss. RLlib's SAC learner ignores it, and so would drop PSRL."""

    compute_gradients = TorchLearner.compute_gradients

    def configure_optimizers_for_module(self, module_id: Any, config: Any = None) -> None:
        module: Any = self.module[module_id].unwrapped()
        critic = nn.ModuleList([module.policy.encoder, module.critic, module.psrl])
        parameters: list[Any]
        for name, parameters, rate in (
            ("qf", list(critic.parameters()), config.critic_lr),
            ("policy", list(module.policy.actor.parameters()), config.actor_lr),
            ("alpha", [self.curr_log_alpha[module_id]], config.alpha_lr),
        ):
            self.register_optimizer(
                module_id=module_id,
                optimizer_name=name,
                optimizer=torch.optim.Adam(parameters, eps=1e-7),  # RLlib's ε
                params=parameters,
                lr_or_lr_schedule=rate,
            )
