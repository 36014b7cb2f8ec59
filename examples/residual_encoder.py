"""An encoder of one's own: convolutions that halve the image, each with a residual block."""

from pydantic import Field
from torch import Tensor, nn

from rl_repr.networks import EncoderConfig


class Residual(nn.Module):
    """Maps [N, channels, H, W] images in [0, 1] to [N, width, H / 2^stages, W / 2^stages]."""

    class Config(EncoderConfig):
        width: int = Field(16, ge=1)
        stages: int = Field(3, ge=1)

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__()
        inputs = [channels] + [config.width] * (config.stages - 1)
        self.halve = nn.ModuleList(nn.Conv2d(size, config.width, 4, 2, 1) for size in inputs)
        self.refine = nn.ModuleList(nn.Conv2d(config.width, config.width, 3, 1, 1) for _ in inputs)

    def forward(self, features: Tensor) -> Tensor:
        for halve, refine in zip(self.halve, self.refine, strict=True):
            features = halve(features).relu()
            features = features + refine(features).relu()
        return features
