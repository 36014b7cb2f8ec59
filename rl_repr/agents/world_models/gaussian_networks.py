"""The layers of PlaNet and Dreamer. All start as TensorFlow's do, with Xavier's weights."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rl_repr.agents.world_models.rssm import RSSM, Gaussians, ModelState
from rl_repr.networks.layers import xavier
from rl_repr.networks.linear import Linear


def perceptron(widths: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    """Linear layers through those widths, with the activation between them."""
    layers = [part for sizes in pairwise(widths) for part in (Linear(*sizes), activation())]
    return xavier(nn.Sequential(*layers[:-1]))


class GRUCore(nn.Module):
    """One layer on z and the action, and then a GRU."""

    def __init__(self, inputs: int, size: int, activation: type[nn.Module]) -> None:
        super().__init__()
        self.inputs = perceptron((inputs, size), activation).append(activation())
        self.cell = nn.GRUCell(size, size)
        for name, parameter in self.cell.named_parameters():
            (nn.init.zeros_ if "bias" in name else nn.init.xavier_uniform_)(parameter)

    def forward(self, state: ModelState, actions: Tensor) -> Tensor:
        return self.cell(self.inputs(torch.cat([state.z, actions], dim=1)), state.h)


def build_rssm(
    *, recurrent_size: int, latents: int, embedding: int, actions: int, activation: type[nn.Module]
) -> RSSM:
    size, gaussians = recurrent_size, Gaussians(latents)
    return RSSM(
        core=GRUCore(latents + actions, size, activation),
        prior=perceptron((size, size, gaussians.outputs), activation),
        posterior=perceptron((size + embedding, size, gaussians.outputs), activation),
        latents=gaussians,
        recurrent_size=size,
    )


class Decoder(nn.Module):
    """Maps [N] states to [N, C, H, W] images around ½ (Ha and Schmidhuber 2018).

    For 64 pixels its kernels are 5, 5, 6 and 6. For other sides they are whichever fit exactly.
    """

    LEAST_SIDE = 29

    def __init__(self, features: int, depth: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        (channels, *sides), kernels = shape, []
        for _ in range(3):
            kernels.append([6 - side % 2 for side in sides])
            sides = [
                (side - kernel) // 2 + 1 for side, kernel in zip(sides, kernels[-1], strict=True)
            ]
        self.expand = Linear(features, 32 * depth)
        self.layers = nn.Sequential(nn.ConvTranspose2d(32 * depth, 4 * depth, (sides[0], sides[1])))
        widths = pairwise((4 * depth, 2 * depth, depth, channels))
        for sizes, (rows, columns) in zip(widths, reversed(kernels), strict=True):
            self.layers.extend(
                [nn.ReLU(inplace=True), nn.ConvTranspose2d(*sizes, (rows, columns), 2)]
            )
        xavier(self).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, state: ModelState) -> Tensor:
        return self.layers(self.expand(state.features)[..., None, None]) + 0.5
