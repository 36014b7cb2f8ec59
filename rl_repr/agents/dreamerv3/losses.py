"""The parts of DreamerV3's losses that are more than a line."""

import torch
from torch import Tensor, nn

from rl_repr.agents.world_models.returns import lambda_returns
from rl_repr.agents.world_models.rssm import Latents
from rl_repr.compute import shares
from rl_repr.experience import Windows


def kl_losses(
    latents: Latents, *, posterior: Tensor, prior: Tensor, free_nats: float
) -> tuple[Tensor, Tensor]:
    """The [B, T] dynamics and representation losses, each with a floor for every step.

    Their values are equal. The first trains the prior, and the second the posterior.
    """
    dynamics = latents.kl(posterior=posterior.detach(), prior=prior)
    representation = latents.kl(posterior=posterior, prior=prior.detach())
    return dynamics.clamp(min=free_nats), representation.clamp(min=free_nats)


def replay_returns(
    windows: Windows[Tensor], *, imagined: Tensor, discount: float, trace_decay: float
) -> Tensor:
    """The [B, T − 1] λ-returns of the replayed rewards. None runs past its episode's last frame.

    Args:
        imagined: [B, T] the return that was imagined from each frame, in place of its value.
    """
    return lambda_returns(
        rewards=windows.rewards[:, 1:],
        discounts=discount * ~windows.terminal[:, 1:],
        next_values=imagined[:, 1:],
        trace_decay=trace_decay * ~windows.last[:, 1:],
    )


class ReturnRange(nn.Module):
    """A moving average of the range between the returns' 5th and 95th percentiles."""

    span: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("span", torch.zeros(1))

    @torch.no_grad()
    def forward(self, returns: Tensor) -> Tensor:
        """Take in returns, and give the [1] divisor of advantages. It never enlarges them."""
        ordered = shares.whole(returns).flatten().sort().values
        self.span.lerp_(_quantile(ordered, 0.95) - _quantile(ordered, 0.05), 0.01)
        return self.span.clamp(min=1)


def _quantile(ordered: Tensor, share: float) -> Tensor:
    below, beyond = divmod(share * (len(ordered) - 1), 1)
    return ordered[int(below)].lerp(ordered[int(below) + (beyond > 0)], beyond)
