"""RLModules for PPO and DQN on RLlib's current API stack, and what SAC's shares with them."""

from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.rl_module.apis import SelfSupervisedLossAPI, ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from rl_repr.agents.rainbow.config import RainbowConfig
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.heads import Head
from rl_repr.networks.layers import flatten
from rl_repr.objectives.combined import Metrics
from rl_repr.rllib.auxiliary import HISTORY, Batch, PSRLLoss, latent_of, start_from_pretrained
from rl_repr.rllib.method import Method
from rl_repr.rllib.ppo_network import PPONetwork
from rl_repr.rllib.refusals import check_one_step

METHOD = "rl_repr"  # its key in `model_config`


class WithAuxiliaryLoss(SelfSupervisedLossAPI):
    """Adds our loss to RLlib's. RLlib calls this hook instead of its own loss, so it adds both."""

    model_config: Any
    observation_space: Any
    action_space: Any

    def fitted(self) -> tuple[Method, RunConfig, EnvSpec]:
        method: Method = self.model_config[METHOD]
        return method, *method.fitted(self.observation_space, self.action_space)

    def auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        raise NotImplementedError

    def compute_self_supervised_loss(self, *, learner: Any, **arguments: Any) -> Tensor:
        check_one_step(arguments["config"])  # It may have changed since `configure`.
        loss, logged = self.auxiliary_loss(arguments["batch"])
        learner.metrics.log_dict(logged, key=arguments["module_id"], window=1)
        return (
            learner.compute_loss_for_module(**arguments) + self.model_config[METHOD].weight * loss
        )


class PPOModule(TorchRLModule, WithAuxiliaryLoss, ValueFunctionAPI):
    def setup(self) -> None:
        self.network = PPONetwork(*self.fitted())

    def _forward(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        return {Columns.ACTION_DIST_INPUTS: self._evaluate(batch)[0]}

    def _forward_train(self, batch: Batch, **_: Any) -> dict[str, Tensor]:
        """Pass the values on as "embeddings", which saves `compute_values` a second pass."""
        log_probabilities, values = self._evaluate(batch)
        return {Columns.ACTION_DIST_INPUTS: log_probabilities, Columns.EMBEDDINGS: values}

    def compute_values(self, batch: Batch, embeddings: Any = None) -> Tensor:
        return self._evaluate(batch)[1] if embeddings is None else embeddings

    def auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        return self.network.auxiliary_loss(batch)

    def _evaluate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        history = None if self.network.policy.embedder is None else batch[HISTORY]
        return self.network(batch[Columns.OBS], history)


def _width(config: RunConfig) -> int:
    assert isinstance(config.agent, RainbowConfig)
    return config.agent.hidden_size


class QFeatures(Head):
    """Our encoder and the Q network's first layer, which together are RLlib's DQN encoder."""

    def __init__(self, config: RunConfig, spec: EnvSpec) -> None:
        super().__init__()
        self.config, self.projection_size = config, _width(config)
        self.encoder = config.build_encoder(spec)
        self.hidden = nn.Linear(int(np.prod(self.encoder.latent_shape)), self.projection_size)

    def project(self, latent: Tensor) -> Tensor:
        return self.hidden(flatten(latent))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        latent = latent_of(self.encoder, batch[Columns.OBS], self.config)
        return {ENCODER_OUT: self.project(latent).relu()}


class QCatalog(DQNCatalog):
    """Has RLlib size its heads for an MLP as wide as our features, then supplies our encoder."""

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, model_config_dict: Any
    ) -> None:
        self.spaces, self.method = (observation_space, action_space), model_config_dict[METHOD]
        widths = {"fcnet_hiddens": [_width(self.method.config())]}
        super().__init__(gym.spaces.Box(0, 1, (1,)), action_space, model_config_dict | widths)

    def build_encoder(self, framework: str) -> Any:
        return QFeatures(*self.method.fitted(*self.spaces))


class DQNModule(DefaultDQNTorchRLModule, WithAuxiliaryLoss):
    encoder: Any  # QFeatures

    def setup(self) -> None:
        super().setup()  # type: ignore[no-untyped-call]
        method, config, spec = self.fitted()
        start_from_pretrained(self.encoder.encoder, method, config)
        self.psrl = PSRLLoss(config, spec, self.encoder.encoder, self.encoder)

    def get_non_inference_attributes(self) -> list[str]:
        return [*super().get_non_inference_attributes(), "psrl"]

    def auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        return self.psrl(batch)
