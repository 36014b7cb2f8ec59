"""`custom_model="psrl"` and `"tempal"`, for PPO on RLlib's old API stack."""

import inspect
from typing import Any, ClassVar

import gymnasium as gym
import torch
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.policy.view_requirement import ViewRequirement
from torch import Tensor, nn

from rl_repr.agents.tempal.settings import history_settings
from rl_repr.errors import ConfigError
from rl_repr.networks.layers import to_unit_range
from rl_repr.rllib.auxiliary import draw_pairs, frames_of
from rl_repr.rllib.method import Method
from rl_repr.rllib.ppo_network import PPONetwork

_OPTIONS = list(inspect.signature(Method.checked).parameters)[2:]


class _Model(TorchModelV2, nn.Module):
    """An actor-critic model. For TempAl, each observation must hold the whole history.

    Args:
        options: These come from `custom_model_config`. They are the arguments of `configure`, and
            `env`, which names the environment whose preprocessing applies.
    """

    method_name: ClassVar[str]

    def __init__(
        self,
        obs_space: gym.Space,
        action_space: gym.Space,
        num_outputs: int | None,
        model_config: Any,
        name: str,
        method: Method | None = None,
        **options: Any,
    ) -> None:
        if name != "default_model" or num_outputs is None:
            raise ConfigError(
                f"custom_model={self.method_name!r} is a whole actor-critic for PPO, so no other "
                "algorithm, LSTM or attention can wrap it. For DQN or SAC, use "
                "rl_repr.rllib.configure on the current API stack."
            )
        if unknown := options.keys() - _OPTIONS:
            raise ConfigError(
                f"custom_model_config has the unknown key {min(unknown)!r}. Its keys are "
                f"{', '.join(_OPTIONS)}."
            )
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.method = method = method or Method.checked(self.method_name, "PPO", **options)
        self.network = PPONetwork(
            method, *method.fitted(obs_space, action_space, whole_history=True)
        )
        self._logged: dict[str, Tensor] = {}
        # RLlib would drop this column, since PPO's loss does not read it.
        if method.name == "psrl":
            self.view_requirements[SampleBatch.NEXT_OBS] = ViewRequirement(
                SampleBatch.OBS, obs_space, shift=1, used_for_compute_actions=False
            )

    def forward(self, input_dict: Any, state: list[Any], seq_lens: Any) -> tuple[Tensor, list[Any]]:
        observations, policy, history = input_dict[SampleBatch.OBS], self.network.policy, None
        if policy.embedder is not None:
            frames = self._frames(observations)[:, -policy.tempal.history_length :]
            with torch.no_grad():
                embeddings = policy.embedder(to_unit_range(frames.flatten(0, 1)))
            history = embeddings.unflatten(0, frames.shape[:2])
        log_probabilities, self._values = self.network(observations, history)
        return log_probabilities, state

    def value_function(self) -> Tensor:
        return self._values

    def custom_loss(self, policy_loss: Any, loss_inputs: Any) -> list[Tensor]:
        batch = loss_inputs
        if (tempal := history_settings(self.network.config)) is not None:
            frames = self._frames(batch[SampleBatch.OBS])
            # An episode begins where the black frames that pad its stacks end.
            ages = (frames.flatten(2).any(dim=2).cumsum(dim=1) > 0).sum(dim=1) - 1
            batch = {
                SampleBatch.OBS: frames,
                **draw_pairs(frames, ages.clamp(min=0), tempal.window),
            }
        loss, self._logged = self.network.auxiliary_loss(batch)
        return [own + self.method.weight * loss for own in policy_loss]

    def metrics(self) -> dict[str, Any]:
        return {name: float(value) for name, value in self._logged.items()}

    def _frames(self, observations: Tensor) -> Tensor:
        return frames_of(observations, self.network.spec.frame_shape[0])


class PSRLModel(_Model):
    method_name = "psrl"


class TempAlModel(_Model):
    method_name = "tempal"


MODELS = {model.method_name: model for model in (PSRLModel, TempAlModel)}
