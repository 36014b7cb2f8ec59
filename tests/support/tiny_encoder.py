"""A very small encoder, which keeps the archives in tests/runs/released small."""

from torch import nn


class Tiny(nn.Sequential):
    def __init__(self, config, channels):
        super().__init__(nn.Conv2d(channels, 4, 8, 8), nn.ReLU())
