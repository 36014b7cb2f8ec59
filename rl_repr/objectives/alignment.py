"""TempAl's temporal alignment as an auxiliary loss on the agent's own encoder."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rl_repr.compute import shares
from rl_repr.config import ObjectiveConfig, RunConfig
from rl_repr.networks.augment import centre, random_shift
from rl_repr.networks.layers import flatten, orthogonal, to_unit_range
from rl_repr.objectives.base import Objective, masked_mean, spread
from rl_repr.objectives.host import Context, Host


class AlignmentConfig(ObjectiveConfig):
    """These settings control temporal alignment. The defaults follow TempAl's Table I."""

    embedding_size: int = Field(32, ge=2, le=1024, description="The size of a stack's embedding.")
    window: int = Field(
        4,
        ge=1,
        le=32,
        description="The two stacks of a positive pair are at most this many steps apart.",
    )
    shift: int = Field(
        4,
        ge=0,
        le=16,
        description="Each stack of a pair is shifted at random by up to this many pixels.",
    )
    temperature: float = Field(0.1, gt=0, description="The temperature τ of the contrastive loss.")

    @property
    def future_frames(self) -> int:
        return self.window

    def refusal(self, run: RunConfig) -> str | None:
        if run.agent.batch_size < 2:
            return "it contrasts the samples of a batch. Raise agent.batch_size."
        return None


def alignment_loss(embeddings: Tensor, *, temperature: float) -> tuple[Tensor, Tensor]:
    """Compute TempAl's eq. 1 for both frames of each pair. All other frames are negatives.

    Args:
        embeddings: [B, 2, D] unit vectors.

    Returns:
        [B] losses, summed over both directions, and [B, 2] bools that are True where a frame's
        nearest neighbour is its partner.
    """
    points = embeddings.flatten(0, 1)
    logits, first = (points / temperature) @ shares.whole(points).T, shares.first_row(len(points))
    logits.diagonal(first).fill_(-torch.inf)
    partners = (torch.arange(len(points), device=points.device) + first) ^ 1
    losses = F.cross_entropy(logits, partners, reduction="none")
    return losses.view(-1, 2).sum(dim=1), (logits.argmax(dim=1) == partners).view(-1, 2)


class TemporalAlignment(Objective):
    """Contrasts each stack and one shortly after it with the rest of the batch.

    The paper pairs single frames and has a separate encoder. Here the agent's encoder takes stacks.
    """

    Config = AlignmentConfig
    splits_batches = True

    def __init__(self, config: AlignmentConfig, host: Host) -> None:
        super().__init__(config, host)
        features = math.prod(host.encoder.latent_shape)
        self.output = orthogonal(nn.Linear(features, config.embedding_size), 1)

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        config, first = self.config, context.stack()
        reach = context.valid[:, : config.window].sum(dim=1)
        # The gap is uniform over the steps left in the episode. With none left, it is masked.
        chance = shares.drawn(torch.rand, len(reach), device=reach.device)
        gaps = (chance * reach).long() + (reach > 0)
        rows = torch.arange(len(reach), device=reach.device).unsqueeze(1)
        later = context.frames[
            rows, gaps[:, None] + torch.arange(first.shape[1], device=reach.device)
        ]

        pairs = centre(torch.stack([first, later], dim=1).flatten(0, 1), self.host.augmentation)
        latent = self.host.encode(
            to_unit_range(random_shift(pairs, config.shift, "circular"))
        ).latent
        embeddings = F.normalize(self.output(flatten(latent)), dim=1)
        losses, found = alignment_loss(
            embeddings.unflatten(0, (-1, 2)), temperature=config.temperature
        )
        accuracy = masked_mean(found.float().mean(dim=1), reach > 0)
        return losses * (reach > 0), {"accuracy": accuracy, "spread": spread(embeddings)}
