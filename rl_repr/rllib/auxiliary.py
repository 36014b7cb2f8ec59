"""PSRL's and TempAl's losses on RLlib's batches. Both API stacks use these."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from rl_repr.agents.tempal.agent import pair_loss
from rl_repr.agents.tempal.networks import Embedder
from rl_repr.agents.tempal.settings import history_settings
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.networks.augment import centre
from rl_repr.networks.encoders import Encoder
from rl_repr.networks.heads import Head
from rl_repr.networks.layers import to_unit_range
from rl_repr.objectives import Context, Host
from rl_repr.objectives.combined import Metrics, Objectives
from rl_repr.rllib.method import Method

# Columns that TempAl adds to a batch.
HISTORY = "tempal_history"  # [B, N, D] embeddings
PAIRS = "tempal_pairs"  # [B, 2, C, H, W] bytes
PAIRED = "tempal_paired"  # [B] bool, False where the episode has no earlier frame

Batch = Mapping[str, Any]

_FP32 = partial(torch.autocast, "cpu", enabled=False)


def frames_of(observations: Tensor, channels: int) -> Tensor:
    """Convert [B, H, W, F·C] observations to [B, F, C, H, W] bytes."""
    return observations.to(torch.uint8).permute(0, 3, 1, 2).unflatten(1, (-1, channels))


def latent_of(encoder: Encoder, observations: Tensor, config: RunConfig) -> Tensor:
    """Encode the newest stack in [B, H, W, F·C], without augmentation, to [B, d, h, w]."""
    length, channels = encoder.stack_shape[:2]
    stacks = frames_of(observations, channels)[:, -length:]
    return encoder(to_unit_range(centre(stacks, config.augmentation))).latent


def start_from_pretrained(encoder: nn.Module, method: Method, config: RunConfig) -> None:
    if method.pretrained is not None:
        method.pretrained.load_into(encoder, config.env.frame_size)
    encoder.requires_grad_(not method.frozen)


class PSRLLoss(nn.Module):
    """Holds PSRL's own networks. The encoder and the head belong to the calling module."""

    def __init__(self, config: RunConfig, spec: EnvSpec, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.host = Host(encoder, head, spec, config.augmentation, _FP32)
        self.objectives = Objectives(config.enabled_objectives, self.host, torch.device("cpu"))

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """Average the loss over the batch's real steps. Terminal steps count as 0."""
        real, channels = _real(batch), self.host.spec.frame_shape[0]
        now, later = (
            frames_of(batch[key][real], channels) for key in (Columns.OBS, Columns.NEXT_OBS)
        )
        actions = batch[Columns.ACTIONS][real].unsqueeze(1)
        context = Context(
            self.host,
            frames=torch.cat([now, later[:, -1:]], dim=1),
            actions=self.host.action_vectors(
                actions if self.host.spec.continuous else actions.long()
            ),
            rewards=batch[Columns.REWARDS][real].unsqueeze(1),
            valid=~batch[Columns.TERMINATEDS][real].bool().unsqueeze(1),
        )
        if not len(now):
            return context.rewards.sum(), {}
        losses, logged = self.objectives.add_to(torch.zeros(len(now), device=now.device), context)
        return losses.mean(), logged


def tempal_loss(embedder: Embedder, batch: Batch, config: RunConfig) -> tuple[Tensor, Metrics]:
    """Compute the alignment loss. Steps without a pair are left out, even as negatives."""
    pairs = batch[PAIRS][_real(batch) & batch[PAIRED].bool()]
    if len(pairs) < 2:
        return torch.zeros((), device=pairs.device), {}
    tempal = history_settings(config)
    assert tempal is not None
    loss, logged = pair_loss(embedder, pairs, tempal, _FP32)
    embedder.version += 1
    return loss, {"loss/tempal": logged.pop("loss")} | {f"tempal/{k}": x for k, x in logged.items()}


def draw_pairs(frames: Tensor, ages: Tensor, window: int) -> dict[str, Tensor]:
    """Pair the newest of [B, L, C, H, W] frames with one of its episode, up to `window` before.

    Args:
        ages: [B] numbers of steps since each episode began.
    """
    reach = ages.clamp(max=min(window, frames.shape[1] - 1))
    gaps = (torch.rand(len(ages), device=ages.device) * reach).long() + (reach > 0)
    earlier = frames[torch.arange(len(frames), device=ages.device), -1 - gaps]
    return {PAIRS: torch.stack([earlier, frames[:, -1]], dim=1), PAIRED: reach > 0}


def _real(batch: Batch) -> Tensor:
    """Return [B] bools, False for the extra step that RLlib's PPO adds after each episode."""
    if Columns.LOSS_MASK in batch:
        return batch[Columns.LOSS_MASK].bool()
    return torch.ones(len(batch[Columns.OBS]), dtype=torch.bool, device=batch[Columns.OBS].device)
