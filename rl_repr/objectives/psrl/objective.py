"""The PSRL loss: eq. 7 without its RL term."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from rl_repr.compute import shares
from rl_repr.config import ObjectiveConfig, RunConfig
from rl_repr.errors import ConfigError
from rl_repr.networks.augment import augment
from rl_repr.networks.encoders import FrameEncoder
from rl_repr.networks.linear import Linear
from rl_repr.networks.transition import Transition
from rl_repr.objectives.base import Objective, masked_mean, spread
from rl_repr.objectives.host import Context, Host, View
from rl_repr.objectives.psrl.flow import FlowNetwork, Resample, latent_grids, warp
from rl_repr.objectives.psrl.photometric import (
    LEAST_FRAME_SIZE,
    Errors,
    halved,
    halved_grids,
    photometric_errors,
    roughness,
)

# This is the smallest divisor of L_c, for batches in which almost nothing moves.
_LEAST_MEAN_CHANGE = 1e-4


class PSRLConfig(ObjectiveConfig):
    """PSRL has three terms: C learns a flow, T matches the warped latent, and P the predicted."""

    least_cells = 2  # a flow needs room to move

    terms: Literal["C+T+P", "C+T", "C+P", "C", "P", "none"] = Field(
        "C+T+P",
        description="The loss terms to train with, as in the paper's ablations. With none, only "
        "the augmentation remains.",
    )
    similarity_weight: float = Field(
        5, ge=0, description="The weight of the similarity loss, α in eq. 7."
    )
    distance_weight: float = Field(
        1, ge=0, description="The weight of the L1 distances beside the cosines. Eq. 6 has 1."
    )
    correspondence_weight: float = Field(
        2,
        ge=0,
        description="The weight of the correspondence loss L_c, including its regularisers.",
    )
    still_weight: float = Field(
        0.03, ge=0, description="The weight of the photometric error on pixels that did not change."
    )
    spill_weight: float = Field(
        0.3, ge=0, description="The weight of the penalty on flow at pixels that did not change."
    )
    smoothness_weight: float = Field(
        0.01, ge=0, description="The weight of the flow's Charbonnier smoothness penalty."
    )
    radius: int = Field(
        3,
        ge=1,
        le=16,
        description="The correlation searches this many latent cells in each direction.",
    )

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
        of_flows = ["correspondence_weight", "still_weight", "spill_weight", "smoothness_weight"]
        names = [] if "C" in self.terms else [*of_flows, "radius"]
        names += [] if self.has_similarity else ["similarity_weight", "distance_weight"]
        names += [] if self.enabled else ["weight", "learning_rate"]
        return super().unused() | dict.fromkeys(names, f"objectives.psrl.terms is {self.terms}")

    def refusal(self, run: RunConfig) -> str | None:
        if "C" in self.terms and run.encoder.type and run.env.frame_size < LEAST_FRAME_SIZE:
            return (
                f"a flow needs larger frames. Raise env.frame_size to {LEAST_FRAME_SIZE} or more."
            )
        if run.encoder.fusion == "late":
            return None
        return "it needs a latent for each frame. Use the psrl recipe, or set encoder.fusion=late."


class PSRL(Objective):
    """Algorithm 1 of the paper. Only the parts that the chosen terms train are built."""

    Config = PSRLConfig
    splits_batches = True

    def __init__(self, config: PSRLConfig, host: Host) -> None:
        super().__init__(config, host)
        depth, height, width = host.encoder.latent_shape
        if min(height, width) < 2:
            raise ConfigError(
                f"objectives.psrl does not apply, because a flow has no room to move in a latent "
                f"of {height}×{width} cells. Use an encoder that keeps 2×2 or more."
            )
        if "C" in config.terms and min(host.encoder.stack_shape[2:]) < LEAST_FRAME_SIZE:
            raise ConfigError(
                f"objectives.psrl does not apply, because a flow needs {LEAST_FRAME_SIZE} cells or "
                "pixels a side. Set objectives.psrl.terms=P, or env.pixels=true."
            )
        if "C" in config.terms:
            self.flow = FlowNetwork(host.encoder, config.radius)
            self.on_frames = Resample(self.flow.grids, halved_grids(*host.encoder.stack_shape[2:]))
            self.on_latents = Resample(self.flow.grids, latent_grids(host.encoder))
        if "P" in config.terms:
            self.transition = Transition(depth, host.spec.actions)
        if config.has_similarity:
            self.predictor = Linear(host.head.projection_size, host.head.projection_size)

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        query, terms = context.query, self.config.terms
        stack = query.pixels.shape[1]
        # After a terminal step the next frame shows another life, or a game that has ended.
        valid = context.valid[:, 0]

        loss = query.latent.new_zeros(len(query.latent))
        logged: dict[str, Tensor] = {}  # [B] each
        metrics: dict[str, Tensor] = {}
        pairs: dict[str, tuple[Tensor, Tensor]] = {}  # estimates of the next latent, and targets
        if "C" in terms:
            target = self._aligned_target(context)
            flows, errors, rough = self._correspondence(context, target)
            loss, logged = self._correspondence_loss(errors, rough, valid)
            # This uses only the external flows, which span one step, as `rl-repr plot` does.
            both = shares.whole((errors.warped.detach(), errors.unwarped))
            warped, unwarped = (error[:, :stack].sum() for error in both)
            metrics["photometric_ratio"] = torch.where(unwarped > 0, warped / unwarped, 1)
        if "T" in terms:
            pairs["transform"] = self._transform(context, flows[:, :stack]), target.latent
        if "P" in terms:
            # This target is augmented separately, as in SPR. Only the flow needs aligned frames.
            target = context.following()
            with self.host.autocast():
                predicted = self.transition(query.latent, context.actions[:, 0])
            pairs["prediction"] = predicted, target.latent
        if pairs:
            similarity, metrics["projection_spread"] = self._similarity(pairs)
            weight = self.config.distance_weight
            weighted = (x * weight if k.endswith("_l1") else x for k, x in similarity.items())
            loss = loss + self.config.similarity_weight * sum(weighted)
            logged |= similarity
        else:
            metrics["projection_spread"] = spread(self.host.project(target.latent))

        metrics |= {name: masked_mean(term, valid) for name, term in logged.items()}
        return loss * valid, metrics

    @torch.no_grad()
    def _aligned_target(self, context: Context) -> View:
        """Encode the next stack with the query's augmentation, so that only real motion differs.

        All its frames but the newest are then the query's, and are already encoded.
        """
        query, encoder = context.query, self.host.encoder
        assert query.frame_latents is not None
        assert isinstance(encoder, FrameEncoder)
        newest = augment(context.stack(1)[:, -1:], self.host.augmentation, query.draw)
        pixels = torch.cat([query.pixels[:, 1:], newest.pixels], dim=1)
        inputs = torch.cat([query.inputs[:, 1:], newest.inputs], dim=1)
        with self.host.autocast():
            latents = torch.cat(
                [query.frame_latents[:, 1:], encoder.encode_frames(newest.inputs)], dim=1
            )
            return View(pixels, inputs, query.draw, encoder.fuse(latents), latents)

    def _correspondence(self, context: Context, target: View) -> tuple[Tensor, Errors, Tensor]:
        """Estimate the flows of eq. 3, with the internal one last, and their errors under eq. 2.

        Returns:
            [B, F + 1, 2, rows, columns] flows, their [B, F + 1] errors, and their roughness.
        """
        query = context.query
        assert query.frame_latents is not None
        assert target.frame_latents is not None
        by_sample = (len(query.latent), -1)
        with self.host.autocast():
            flows = self.flow(*_pairs(query.frame_latents, target.frame_latents))

        clip = halved(torch.cat([query.pixels, target.pixels[:, -1:]], dim=1))
        image, source = _pairs(clip[:, :-1], clip[:, 1:])
        errors = photometric_errors(image=image, source=source, flow=self.on_frames(flows))
        # Skip the black frames that pad an episode's first stacks, since no flow explains them.
        lit = (image.amax(dim=(1, 2, 3)) > 0) & (source.amax(dim=(1, 2, 3)) > 0)
        counted = lit.view(by_sample) & context.valid[:, :1]
        errors = Errors(*(error.view(by_sample) * counted for error in errors))
        return flows.unflatten(0, by_sample), errors, roughness(flows).view(by_sample)

    def _correspondence_loss(
        self, errors: Errors, rough: Tensor, valid: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the [B] loss L_c of eq. 4, and its [B] terms."""
        config = self.config
        # Raw errors are so small that Adam's ε would swamp their gradients, so normalise them.
        change = masked_mean(errors.unwarped.mean(dim=1), valid).clamp(min=_LEAST_MEAN_CHANGE)
        terms = {
            "photometric": (errors.warped + config.still_weight * errors.still).mean(dim=1)
            / change,
            "spill": errors.spill.mean(dim=1),
            "smoothness": rough.mean(dim=1),
        }
        loss = (
            terms["photometric"]
            + config.spill_weight * terms["spill"]
            + config.smoothness_weight * terms["smoothness"]
        )
        return config.correspondence_weight * loss, terms

    def _transform(self, context: Context, external_flows: Tensor) -> Tensor:
        """Apply the correspondence-aware transform: warp each frame's latent, then fuse."""
        latents = context.query.frame_latents
        assert latents is not None
        assert isinstance(self.host.encoder, FrameEncoder)
        warped = warp(latents.flatten(0, 1).float(), self.on_latents(external_flows.flatten(0, 1)))
        with self.host.autocast():
            return self.host.encoder.fuse(warped.view_as(latents))

    def _similarity(
        self, pairs: dict[str, tuple[Tensor, Tensor]]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the [B] terms of eq. 6 and the targets' spread. All pairs share one head pass."""
        estimates, targets = (torch.cat(side) for side in zip(*pairs.values(), strict=True))
        with torch.no_grad():
            projections = self.host.project(targets)
        predictions = self.predictor(self.host.project(estimates))
        cosines = F.cosine_similarity(predictions, projections, dim=1).chunk(len(pairs))
        distances = (estimates - targets).abs().mean(dim=(1, 2, 3)).chunk(len(pairs))
        terms: dict[str, Tensor] = {}
        for name, cosine, distance in zip(pairs, cosines, distances, strict=True):
            terms |= {f"{name}_cosine": -cosine, f"{name}_l1": distance}
        return terms, spread(projections)


def _pairs(query: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start and the end of every flow, given two [B, F, channels, h, w] stacks.

    External flows go from each target frame to the query frame one step earlier; the internal
    flow goes from the query's first frame to its last.

    Returns:
        Two [B·(F + 1), channels, h, w] fp32 tensors, channels-last.
    """
    query, target = query.movedim(2, -1), target.movedim(2, -1)
    start = torch.cat([target, query[:, :1]], dim=1).flatten(0, 1).movedim(-1, 1)
    end = torch.cat([query, query[:, -1:]], dim=1).flatten(0, 1).movedim(-1, 1)
    return start.float(), end.float()
