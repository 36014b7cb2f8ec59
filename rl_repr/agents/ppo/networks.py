"""The parts of PPO's policy that depend on the task: a head for states, memory, and the actions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.envs import EnvSpec
from rl_repr.networks.distributions import (
    RULED_OUT,
    Categorical,
    Distribution,
    Gaussian,
    MultiCategorical,
)
from rl_repr.networks.heads import Head
from rl_repr.networks.layers import RELU_GAIN, flatten, in_fp32, orthogonal


class StateHead(Head):
    """Separate tanh networks for the policy and the value, as in PPO's paper for MuJoCo."""

    def __init__(self, *, inputs: int, hidden: int, actions: int, memory: int) -> None:
        super().__init__()
        self.projection_size = inputs
        self.policy = _tanh_network(inputs + memory, hidden, actions, output_gain=0.01)
        self.value = _tanh_network(inputs + memory, hidden, 1, output_gain=1)

    @property
    def value_output(self) -> nn.Module:
        return self.value[-1]

    def project(self, latent: Tensor) -> Tensor:
        return flatten(latent)

    def features(self, latent: Tensor, vector: None = None) -> Tensor:
        return flatten(latent)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map [B, inputs + memory] to [B, actions] outputs and [B] values."""
        with in_fp32(features):
            return self.policy(features), self.value(features).squeeze(1)


def _tanh_network(inputs: int, hidden: int, outputs: int, *, output_gain: float) -> nn.Sequential:
    return nn.Sequential(
        orthogonal(nn.Linear(inputs, hidden), RELU_GAIN),
        nn.Tanh(),
        orthogonal(nn.Linear(hidden, hidden), RELU_GAIN),
        nn.Tanh(),
        orthogonal(nn.Linear(hidden, outputs), output_gain),
    )


class Memory(nn.Module):
    """An LSTM or a GRU, whose state is cleared when an episode begins.

    Attributes:
        state_size: M, the numbers in one state. An LSTM's output comes before its cell.
    """

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.size, self.state_size = size, size * (2 if kind == "lstm" else 1)
        self.cell = (nn.LSTMCell if kind == "lstm" else nn.GRUCell)(inputs, size)
        for name, parameter in self.cell.named_parameters():
            (nn.init.zeros_ if "bias" in name else nn.init.orthogonal_)(parameter)
        if kind == "lstm":  # Start by remembering (Jozefowicz et al. 2015).
            nn.init.ones_(self.cell.bias_hh[size : 2 * size])

    def forward(self, features: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Run over S sequences of L steps, and return [S, L, size] outputs and the last state.

        Args:
            features: [S, L, inputs].
            state: [S, M] before each sequence's first step.
            first: [S, L] bool, True where an episode begins.
        """
        outputs = []
        with in_fp32(features):
            for inputs, begins in zip(features.unbind(1), first.unbind(1), strict=True):
                state = torch.where(begins[:, None], 0, state)
                if isinstance(self.cell, nn.LSTMCell):
                    state = torch.cat(self.cell(inputs, state.chunk(2, dim=1)), dim=1)
                else:
                    state = self.cell(inputs, state)
                outputs.append(state[:, : self.size])
        return torch.stack(outputs, dim=1), state


class ActionModel(nn.Module):
    """Makes the distribution that suits the action space. A Gaussian's deviation is learnt."""

    places: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.spec = spec
        if spec.continuous:
            self.log_std = nn.Parameter(torch.zeros(spec.actions))
        if spec.choices:
            # [parts, most choices] indices of the outputs, and of an extra one as padding
            choice, counts = torch.arange(max(spec.choices)), torch.tensor(spec.choices)[:, None]
            places = torch.tensor(spec.first_choices)[:, None] + choice
            self.register_buffer("places", places.where(choice < counts, spec.actions), False)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        """`outputs` are [B, actions] logits or means. `mask` is True where a choice is allowed."""
        if self.spec.continuous:
            return Gaussian(outputs, self.log_std.expand_as(outputs))
        if mask is not None:
            outputs = outputs.where(mask, RULED_OUT)
        if self.spec.choices:
            by_part = F.pad(outputs, (0, 1), value=RULED_OUT)[:, self.places]
            return MultiCategorical(by_part.log_softmax(dim=2))
        return Categorical(outputs.log_softmax(dim=1))
