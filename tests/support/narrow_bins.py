"""DreamerV3 without the one part that turns a rounding error into a visible one."""

import torch

from rl_repr.agents.dreamerv3.agent import DreamerV3
from rl_repr.networks.two_hot import BINS


class NarrowDreamerV3(DreamerV3):
    """The real bins reach 5e8. While a head is near uniform, a logit's last bit then adds 0.2."""

    class Config(DreamerV3.Config):
        splits_batches = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.two_hot.bins.copy_((torch.arange(BINS) - BINS // 2) / 16)
