"""DreamerV3's layers. Each hidden one is linear, then RMS normalisation, then SiLU."""

import math

import torch
from torch import Tensor, nn

from rl_repr.agents.dreamerv3.config import BLOCKS, Sizes
from rl_repr.agents.world_models.rssm import RSSM, Categoricals, ModelState
from rl_repr.networks.layers import truncated_normal
from rl_repr.networks.linear import Linear
from rl_repr.networks.pooled import WIDTHS, NormedSiLU, Unpooled


def perceptron(
    inputs: int, hidden: int, layers: int, outputs: int = 0, *, output_scale: float = 1
) -> nn.Sequential:
    """`layers` hidden layers, and then a linear one unless `outputs` is 0."""
    network = nn.Sequential()
    for _ in range(layers):
        network.extend([truncated_normal(Linear(inputs, hidden)), NormedSiLU(hidden)])
        inputs = hidden
    if outputs:
        network.append(truncated_normal(Linear(inputs, outputs), output_scale))
    return network


class BlockLinear(nn.Module):
    """Maps [B, BLOCKS, inputs] to [B, BLOCKS, outputs], each block with weights of its own."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(BLOCKS, inputs, outputs))
        self.bias = nn.Parameter(torch.empty(BLOCKS, 1, outputs))
        truncated_normal(self, fan_in=BLOCKS * inputs)

    def forward(self, blocks: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, blocks.transpose(0, 1), self.weight).transpose(0, 1)


class BlockGRU(nn.Module):
    """A GRU whose recurrent weights are block-diagonal. A narrow layer on h links the blocks."""

    def __init__(self, sizes: Sizes, stochastic_size: int, actions: int) -> None:
        super().__init__()
        hidden, block = sizes.hidden_size, sizes.recurrent_size // BLOCKS
        inputs = sizes.recurrent_size, stochastic_size, actions
        self.inputs = nn.ModuleList(perceptron(size, hidden, 1) for size in inputs)
        self.hidden = BlockLinear(block + 3 * hidden, block)
        self.norm = NormedSiLU(sizes.recurrent_size)
        self.gates = BlockLinear(block, 3 * block)

    def forward(self, state: ModelState, actions: Tensor) -> Tensor:
        pairs = zip(self.inputs, (*state, actions), strict=True)
        shared = torch.cat([layer(x) for layer, x in pairs], dim=1)[:, None].expand(-1, BLOCKS, -1)
        h = state.h.unflatten(1, (BLOCKS, -1))
        hidden = self.norm(self.hidden(torch.cat([h, shared], dim=2)).flatten(1))
        reset, candidate, update = self.gates(hidden.unflatten(1, (BLOCKS, -1))).chunk(3, dim=2)
        return h.lerp((reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid()).flatten(1)


def build_rssm(sizes: Sizes, latents: Categoricals, *, embedding: int, actions: int) -> RSSM:
    recurrent, hidden = sizes.recurrent_size, sizes.hidden_size
    return RSSM(
        core=BlockGRU(sizes, latents.size, actions),
        prior=perceptron(recurrent, hidden, 2, latents.outputs),
        posterior=perceptron(recurrent + embedding, hidden, 1, latents.outputs),
        latents=latents,
        recurrent_size=recurrent,
    )


class ImageDecoder(nn.Module):
    """Maps [N] states to [N, C, H, W] images in [0, 1]."""

    def __init__(self, sizes: Sizes, stochastic_size: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape, self.cells = shape, [-(-side // 16) for side in shape[1:]]
        volume = math.prod(self.cells) * WIDTHS[-1] * sizes.depth
        self.from_h = BlockLinear(sizes.recurrent_size // BLOCKS, volume // BLOCKS)
        self.from_z = perceptron(stochastic_size, 2 * sizes.hidden_size, 1, volume)
        self.convolutions = Unpooled(sizes.depth, shape[0])

    def forward(self, state: ModelState) -> Tensor:
        # Each block of h becomes a group of channels.
        groups = self.from_h(state.h.unflatten(1, (BLOCKS, -1))).unflatten(2, (*self.cells, -1))
        cells = groups.movedim(1, 3).flatten(3) + self.from_z(state.z).unflatten(
            1, (*self.cells, -1)
        )
        logits = self.convolutions(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return logits[:, : self.shape[1], : self.shape[2]].float().sigmoid().permute(0, 3, 1, 2)


class DenseDecoder(nn.Module):
    """Maps [...] states to [..., *shape] vectors or grids."""

    def __init__(self, features: int, hidden: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape, self.layers = shape, perceptron(features, hidden, 3, math.prod(shape))

    def forward(self, state: ModelState) -> Tensor:
        return self.layers(state.features).unflatten(-1, self.shape)
