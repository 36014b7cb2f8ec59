"""TempAl's history, as connectors: one for acting and one for learning."""

from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor

from rl_repr.agents import State
from rl_repr.agents.frame_cache import FrameCache
from rl_repr.errors import ConfigError
from rl_repr.networks.layers import to_unit_range
from rl_repr.rllib.auxiliary import HISTORY, draw_pairs
from rl_repr.rllib.ppo_network import PPONetwork

_FRAMES_AT_ONCE = 256


class ActingHistory(ConnectorV2):
    """Embeds only each environment's newest frame, until the weights change."""

    _state: State | None = None

    @torch.no_grad()
    def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **_: Any) -> Any:
        network: PPONetwork = rl_module.network
        embedder, length = network.policy.embedder, network.policy.tempal.history_length
        ages, parts = np.array([_ages(one, slice(-1, None))[0] for one in episodes]), []
        for episode, seen in zip(episodes, np.minimum(ages + 1, length).tolist(), strict=True):
            observations = episode.get_observations(slice(-seen, None))
            parts.append(_frames(observations, network, seen, padding=length - seen))
        inputs = torch.from_numpy(np.stack(parts)), self._state or {}, torch.from_numpy(ages == 0)
        cache = FrameCache(HISTORY, embedder, repeat_first=False)
        self._state = cache.update(*inputs, int(embedder.version))
        histories = self._state[HISTORY].numpy().copy()
        for episode, history in zip(episodes, histories, strict=True):
            self.add_batch_item(batch, HISTORY, history, episode)
        return batch


class LearningHistory(ConnectorV2):
    """Embeds each frame of a train batch once, and draws the alignment's pairs."""

    @torch.no_grad()
    def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **_: Any) -> Any:
        network: PPONetwork = rl_module[DEFAULT_MODULE_ID].unwrapped().network
        embedder, tempal = network.policy.embedder, network.policy.tempal
        device, before = embedder.version.device, lookback(tempal.history_length, tempal.window)
        for episode in episodes:
            earlier = min(before, episode.t_started)
            steps = slice(-earlier, len(episode))
            observations = episode.get_observations(steps, neg_index_as_lookback=True)
            count, padding = earlier + len(episode), before - earlier
            frames = torch.from_numpy(_frames(observations, network, count, padding=padding))
            # The last row is black, and stands for whatever precedes an episode.
            padded = torch.cat([frames, torch.zeros_like(frames[:1])]).split(_FRAMES_AT_ONCE)
            embeddings = torch.cat([embedder(to_unit_range(part.to(device))) for part in padded])

            ages = torch.from_numpy(_ages(episode, slice(0, len(episode))))
            back = torch.arange(tempal.history_length).flip(0)
            places = before + torch.arange(len(episode))[:, None] - back
            columns = {HISTORY: embeddings.cpu()[places.where(back <= ages[:, None], -1)]}
            columns |= draw_pairs(_windows(frames, before + 1), ages, tempal.window)
            for name, values in columns.items():
                self.add_n_batch_items(batch, name, values.numpy(), len(episode), episode)
        return batch


def lookback(history_length: int, window: int) -> int:
    """Return how many steps a chunk of an episode must keep from the chunk before."""
    return max(history_length - 1, window)


def _ages(episode: Any, steps: slice) -> np.ndarray:
    """Return the [T] numbers of steps since the episode began or, in a whole game, the life."""
    clock = range(episode.t_started, episode.t + 1)[steps]
    infos = episode.get_infos(steps)
    return np.array([info.get("age", age) for info, age in zip(infos, clock, strict=True)])


def _frames(observations: Any, network: PPONetwork, count: int, *, padding: int) -> np.ndarray:
    """Return [padding + count, C, H, W]: black frames, then each observation's last frame."""
    if len(observations) != count:
        raise ConfigError(
            "RLlib kept too few steps for TempAl's history. Leave episode_lookback_horizon as "
            "configure set it."
        )
    channels = network.spec.frame_shape[0]
    frames = np.stack([observation[..., -channels:] for observation in observations])
    return np.pad(frames.transpose(0, 3, 1, 2), [(padding, 0), (0, 0), (0, 0), (0, 0)])


def _windows(frames: Tensor, length: int) -> Tensor:
    """View [T + length − 1, C, H, W] as [T, length, C, H, W]."""
    return frames.unfold(0, length, 1).movedim(-1, 1)
