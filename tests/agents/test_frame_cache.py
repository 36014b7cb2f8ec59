"""A policy's cached latents are the ones that it would compute afresh, and cost less."""

import numpy as np
import pytest
import torch

from rl_repr.agents.policy import Exploration, Observation
from rl_repr.agents.registry import build_policy
from rl_repr.envs import EnvSpec
from rl_repr.recipes.resolution import resolve

SIZE = 44  # the smallest frame with a 2×2 latent


class Play:
    """Three environments' stacks, updated in place, and a state that is checked at every use."""

    def __init__(self, fusion="late", frames=4, padding="black"):
        env = {"id": "Catch", "frame_size": SIZE, "frame_stack": frames, "padding": padding}
        config = resolve("ppo", preset="smoke", settings={"env": env, "encoder.fusion": fusion})
        self.policy, self.padding = build_policy(config, EnvSpec((1, SIZE, SIZE), 3)), padding
        self.rng = np.random.default_rng(0)
        self.stacks = self.rng.integers(256, size=(3, frames, 1, SIZE, SIZE), dtype=np.uint8)
        self.state, self.first = self.policy.initial_state(3), np.zeros(3, bool)

    def step(self, reset=()):
        self.first = np.isin(np.arange(len(self.stacks)), reset)
        self.stacks[:, :-1] = self.stacks[:, 1:]
        self.stacks[:, -1] = self.rng.integers(256, size=self.stacks[:, -1].shape)
        for row in reset:
            self.stacks[row, :-1] = self.stacks[row, -1] if self.padding == "repeat" else 0

    def change_weights(self):
        self.policy.encoder.convolutions[0].weight.normal_(std=0.1)

    def encode(self, version):
        """How many images the policy encoded, once its result is found right."""
        counts, encoder, stacks = [], self.policy.encoder, torch.tensor(self.stacks)
        self.policy.version = version
        with encoder.convolutions[0].register_forward_hook(lambda _, x, y: counts.append(len(y))):
            cached, self.state = self.policy.encode(
                Observation(stacks), self.state, torch.tensor(self.first)
            )
        torch.testing.assert_close(cached, encoder(stacks / 255).latent)
        return sum(counts)


@pytest.mark.parametrize("frames", [1, 4])
def test_one_frame_is_encoded_a_step_while_the_weights_stand(frames):
    play = Play(frames=frames)
    assert play.encode(version=0) == 3 * frames
    for _ in range(6):
        play.step()
        assert play.encode(version=0) == 3


@pytest.mark.parametrize(("padding", "extra"), [("black", 1), ("repeat", 0)])
def test_a_reset_encodes_at_most_one_more_frame_for_its_padding(padding, extra):
    play = Play(padding=padding)
    play.encode(version=0)
    play.step(reset=[1])
    assert play.encode(version=0) == 3 + extra
    play.step()
    assert play.encode(version=0) == 3


def test_new_weights_empty_the_cache():
    play = Play()
    play.encode(version=0)
    play.change_weights()
    play.step()
    assert play.encode(version=1) == 3 * 4
    play.step()
    assert play.encode(version=1) == 3


def test_weights_without_a_version_are_never_cached():
    play = Play()
    play.encode(version=None)
    play.change_weights()
    play.step()
    assert play.encode(version=None) == 3 * 4


def test_the_rows_that_are_kept_stay_cached_in_a_smaller_group():
    play = Play()
    play.encode(version=0)
    play.stacks, play.state = play.stacks[1:], {name: x[1:] for name, x in play.state.items()}
    play.step()
    assert play.encode(version=0) == 2


def test_a_step_that_skips_the_network_leaves_no_stale_latents():
    config = resolve("psrl", preset="smoke", settings={"env.id": "Catch", "env.frame_size": SIZE})
    play = Play()
    play.policy = policy = build_policy(config, EnvSpec((1, SIZE, SIZE), 3))
    play.encode(version=0)
    play.step()
    inputs = Observation(torch.tensor(play.stacks)), play.state, torch.tensor(play.first)
    _, play.state = policy.act(*inputs, Exploration(play.rng, training=True))  # the warm-up
    play.step()
    assert play.encode(version=0) == 3 * 4


def test_early_fusion_encodes_each_stack_once():
    play = Play("early")
    play.encode(version=0)
    play.step(reset=[0])
    assert play.encode(version=0) == 3
