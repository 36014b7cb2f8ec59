"""SPR's transition model, which is also the action-aware transform G (PSRL, section 3.2)."""

import torch
from torch import Tensor, nn

from rl_repr.networks.layers import min_max


class Transition(nn.Module):
    """Predicts the next latent from this one and the action."""

    at_reset = "shrunk"

    def __init__(self, depth: int, action_size: int, *, batch_norm: bool = True) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(depth + action_size, depth, 3, padding=1),
            nn.ReLU(),
            # G only ever runs on training batches, so running statistics would go unread.
            nn.BatchNorm2d(depth, track_running_stats=False) if batch_norm else nn.Identity(),
            nn.Conv2d(depth, depth, 3, padding=1),
            nn.ReLU(),
        )

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        """Map [B, d, h, w] latents and [B, A] actions to [B, d, h, w] in [0, 1]."""
        cells = latent.permute(0, 2, 3, 1)
        tiled = action[:, None, None].expand(*cells.shape[:3], -1)
        return min_max(self.layers(torch.cat([cells, tiled], dim=3).permute(0, 3, 1, 2)))
