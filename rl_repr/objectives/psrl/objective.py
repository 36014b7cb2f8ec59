"""The PSRL loss: eq. 7 without its RL term."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from rl_repr.errors import ConfigError
from rl_repr.networks.encoders import FrameEncoder
from rl_repr.networks.transition import Transition
from rl_repr.objectives.base import Objective, ObjectiveConfig, masked_mean, spread
from rl_repr.objectives.host import Context, Host, View
from rl_repr.objectives.psrl.flow import (
    Correlation,
    FlowNetwork,
    photometric_error,
    roughness,
    warp,
)

if TYPE_CHECKING:
    from rl_repr.config import Config


class PSRLConfig(ObjectiveConfig):
    """C learns correspondence, T matches the warped latent, P matches the predicted one."""

    terms: Literal["C+T+P", "C+T", "C+P", "C", "P", "none"] = Field(
        "C+T+P", description="the paper's ablations; none is the augmentation-only control"
    )
    similarity_weight: float = Field(5, ge=0, description="α in eq. 7")
    smoothness_weight: float = Field(0.01, ge=0, description="weight of the Charbonnier term")
    radius: int = Field(3, ge=1, le=16, description="search range of the correlation, in cells")

    @property
    def enabled(self) -> bool:
        return self.terms != "none"

    @property
    def future_frames(self) -> int:
        return 1

    @property
    def has_similarity(self) -> bool:
        return "T" in self.terms or "P" in self.terms

    def unused(self) -> dict[str, str]:
        names = [] if "C" in self.terms else ["smoothness_weight", "radius"]
        names += [] if self.has_similarity else ["similarity_weight"]
        names += [] if self.enabled else ["weight", "learning_rate"]
        return super().unused() | dict.fromkeys(names, f"objectives.psrl.terms is {self.terms}")

    def refusal(self, run: Config) -> str | None:
        if run.encoder.fusion == "late":
            return None
        return "it needs a latent for each frame. Use the psrl recipe, or set encoder.fusion=late."


class PSRL(Objective):
    """Algorithm 1 of the paper. Only the parts that the chosen terms train are built."""

    Config = PSRLConfig

    def __init__(self, config: PSRLConfig, host: Host) -> None:
        super().__init__(config, host)
        depth, height, width = host.encoder.latent_shape
        if min(height, width) < 2:
            raise ConfigError(
                f"objectives.psrl does not apply, because a flow has no room to move in a latent "
                f"of {height}×{width} cells. Use an encoder that keeps 2×2 or more."
            )
        if "C" in config.terms:
            self.correlation = Correlation(height, width, config.radius)
            self.flow_network = FlowNetwork((2 * config.radius + 1) ** 2, depth)
        if "P" in config.terms:
            self.transition = Transition(depth, host.spec.actions)
        if config.has_similarity:
            self.predictor = nn.Linear(host.head.projection_size, host.head.projection_size)

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        query, terms = context.query, self.config.terms
        stack = query.pixels.shape[1]
        target = context.following()
        with torch.no_grad():
            target_projection = self.host.project(target.latent)

        loss = query.latent.new_zeros(len(query.latent))
        logged: dict[str, Tensor] = {}  # [B] each
        estimates: dict[str, Tensor] = {}  # of the target latent
        if "C" in terms:
            flows, logged = self._correspondence(context, target)
            loss = logged["photometric"] + self.config.smoothness_weight * logged["smoothness"]
        if "T" in terms:
            estimates["transform"] = self._transform(context, flows[:, :stack])
        if "P" in terms:
            with self.host.autocast():
                estimates["prediction"] = self.transition(query.latent, context.actions[:, 0])
        if estimates:
            similarity = self._similarity(estimates, target.latent, target_projection)
            loss = loss + self.config.similarity_weight * sum(similarity.values())
            logged |= similarity

        # After a terminal step the next frame shows another life, or a game that has ended.
        valid = context.valid[:, 0]
        metrics = {name: masked_mean(term, valid) for name, term in logged.items()}
        if "C" in terms:
            still = metrics.pop("photometric_without_flow")
            # A batch in which nothing moved has no ratio; a huge one would swamp the logged mean.
            metrics["photometric_ratio"] = torch.where(still > 0, metrics["photometric"] / still, 1)
        metrics["projection_spread"] = spread(target_projection)
        return loss * valid, metrics

    def _correspondence(self, context: Context, target: View) -> tuple[Tensor, dict[str, Tensor]]:
        """The flows of eq. 3 and the terms of eq. 4.

        Returns:
            [B, F + 1, 2, h, w] flows, the internal one last, and [B] terms summed over them.
        """
        query = context.query
        assert query.frame_latents is not None
        assert target.frame_latents is not None
        batch = len(query.latent)

        volume = self.correlation(*_pairs(query.frame_latents, target.frame_latents))
        with self.host.autocast():
            flows = self.flow_network(volume)

        size = query.latent.shape[2:]
        image, source = _pairs(_shrink(query.pixels, size), _shrink(target.pixels, size))
        per_flow = {
            "photometric": photometric_error(image=image, source=source, flow=flows),
            "photometric_without_flow": (image - source).abs().mean(dim=(1, 2, 3)),
            "smoothness": roughness(flows),
        }
        sums = {name: term.view(batch, -1).sum(dim=1) for name, term in per_flow.items()}
        return flows.unflatten(0, (batch, -1)), sums

    def _transform(self, context: Context, external_flows: Tensor) -> Tensor:
        """The correspondence-aware transform: warp each frame latent one step on, then fuse."""
        latents = context.query.frame_latents
        assert latents is not None
        assert isinstance(self.host.encoder, FrameEncoder)
        warped = warp(latents.flatten(0, 1).float(), external_flows.flatten(0, 1))
        with self.host.autocast():
            return self.host.encoder.fuse(warped.view_as(latents))

    def _similarity(
        self, estimates: dict[str, Tensor], target: Tensor, projection: Tensor
    ) -> dict[str, Tensor]:
        """The [B] terms of eq. 6. All estimates pass through the same heads, as one batch."""
        predictions = self.predictor(self.host.project(torch.cat(list(estimates.values()))))
        terms = {}
        for (name, latent), prediction in zip(
            estimates.items(), predictions.chunk(len(estimates)), strict=True
        ):
            terms[f"{name}_cosine"] = -F.cosine_similarity(prediction, projection, dim=1)
            terms[f"{name}_l1"] = (latent - target).abs().mean(dim=(1, 2, 3))
        return terms


def _pairs(query: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The two ends of every flow, from two [B, F, channels, h, w] stacks.

    External flows go from each target frame to the query frame one step earlier; the internal
    flow goes from the query's first frame to its last.

    Returns:
        Two [B·(F + 1), channels, h, w] fp32 tensors, channels-last.
    """
    query, target = query.movedim(2, -1), target.movedim(2, -1)
    start = torch.cat([target, query[:, :1]], dim=1).flatten(0, 1).movedim(-1, 1)
    end = torch.cat([query, query[:, -1:]], dim=1).flatten(0, 1).movedim(-1, 1)
    return start.float(), end.float()


def _shrink(pixels: Tensor, size: torch.Size) -> Tensor:
    """Area-average [B, F, C, H, W] to [B, F, C, h, w]."""
    shrunk = F.adaptive_avg_pool2d(pixels.flatten(1, 2), (size[0], size[1]))
    return shrunk.unflatten(1, pixels.shape[1:3])
