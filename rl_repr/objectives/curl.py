"""Contrastive Unsupervised Representations for RL (Srinivas, Laskin and Abbeel 2020)."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rl_repr.compute import shares
from rl_repr.compute.optimization import frozen_copy, move_towards
from rl_repr.config import ObjectiveConfig, RunConfig
from rl_repr.networks.augment import centre, random_recrop
from rl_repr.networks.layers import flatten, to_unit_range
from rl_repr.objectives.base import Objective
from rl_repr.objectives.host import Context, Host


class CURLConfig(ObjectiveConfig):
    """CURL's authors published an Atari and a control version. Either works with any agent."""

    form: Literal["atari", "control"] = Field(
        "atari",
        description="The atari form has its own crops, projection head and key encoder. The "
        "control form uses the agent's augmentation, head and target network.",
    )
    margin: int = Field(
        4,
        ge=1,
        le=16,
        description="The random crops that make the two views cut off this many pixels.",
    )
    target_rate: float = Field(
        0.001, gt=0, le=1, description="The update rate of the key encoder's moving average."
    )

    def unused(self) -> dict[str, str]:
        own = () if self.form == "atari" else ("margin", "target_rate")
        return super().unused() | dict.fromkeys(own, "objectives.curl.form is control")

    def refusal(self, run: RunConfig) -> str | None:
        if run.agent.batch_size < 2:
            return "it contrasts the samples of a batch. Raise agent.batch_size."
        if self.form == "control" and not run.augmentation.enabled:
            return "its two views would be the same. Set augmentation=crop, or use its atari form."
        return None


def contrastive_loss(*, queries: Tensor, keys: Tensor, bilinear: Tensor) -> tuple[Tensor, Tensor]:
    """Compute InfoNCE on the logits qᵀWk. A query's own key is positive, and the rest negative.

    Args:
        queries, keys: [B, D].
        bilinear: [D, D].

    Returns:
        [B] losses, and [B] bools that are True where the positive has the highest logit.
    """
    logits = queries @ bilinear @ shares.whole(keys).T
    positives = torch.arange(len(logits), device=logits.device) + shares.first_row(len(logits))
    return F.cross_entropy(logits, positives, reduction="none"), logits.argmax(dim=1) == positives


class CURL(Objective):
    """Contrasts two augmented views of each stack with the rest of the batch."""

    Config = CURLConfig
    splits_batches = True

    def __init__(self, config: CURLConfig, host: Host) -> None:
        super().__init__(config, host)
        width = host.head.projection_size
        if config.form == "atari":
            width = 128
            self.head = nn.Sequential(
                nn.Linear(math.prod(host.encoder.latent_shape), 256),
                nn.LayerNorm(256, elementwise_affine=False),
                nn.ReLU(),
                nn.Linear(256, width),
                nn.LayerNorm(width, elementwise_affine=False),
            )
            for layer in self.head:
                if isinstance(layer, nn.Linear):  # The authors' code draws these from [0, 1].
                    nn.init.uniform_(layer.weight)
                    nn.init.zeros_(layer.bias)
            self.key_encoder, self.key_head = frozen_copy(host.encoder), frozen_copy(self.head)
        self.bilinear = nn.Parameter(torch.rand(width, width))

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        if self.config.form == "atari":
            queries = 0.1 * self._own_features(context, self.host.encoder, self.head)
            keys = self._own_features(context, self.key_encoder, self.key_head)
        else:
            queries, target = self.host.project(context.query.latent), self.host.target or self.host
            with torch.no_grad():
                keys = target.project(target.view(context.stack()).latent)
        losses, found = contrastive_loss(queries=queries, keys=keys, bilinear=self.bilinear)
        return losses, {"accuracy": found}

    def after_update(self) -> None:
        if self.config.form == "atari":
            move_towards(self.key_encoder, self.host.encoder, self.config.target_rate)
            move_towards(self.key_head, self.head, self.config.target_rate)

    def _own_features(self, context: Context, encoder: nn.Module, head: nn.Module) -> Tensor:
        """Return the [B, 128] features of a new random crop of the sampled stack."""
        stacks = random_recrop(centre(context.stack(), self.host.augmentation), self.config.margin)
        with self.host.autocast():
            latent = encoder(to_unit_range(stacks)).latent
        return head(flatten(latent))
