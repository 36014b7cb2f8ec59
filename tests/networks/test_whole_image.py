"""Outside the benchmarks' protocols, every pixel reaches the features."""

import pytest
import torch

from conftest import every_recipe
from rl_repr.agents.registry import build_policy
from rl_repr.agents.tempal.networks import Embedder
from rl_repr.agents.tempal.settings import history_settings
from rl_repr.envs import inspect_env
from rl_repr.networks.augment import centre
from rl_repr.networks.encoders import CONVOLUTIONS
from rl_repr.networks.layers import Convolutions, convolved_shape
from rl_repr.recipes.resolution import resolve

LAYERS = CONVOLUTIONS | {"embedder": Embedder.LAYERS}


def seen(network, shape):
    """[H, W] whether each pixel moves the output, for any of a few random inputs."""
    images = torch.rand(4, *shape, requires_grad=True)
    features = network(images)
    (gradient,) = torch.autograd.grad(features, images, torch.rand_like(features))
    return gradient.flatten(0, -3).any(dim=0)


def thin(name, *, whole_image):
    """One channel wide, with positive weights, so that no ReLU hides a pixel."""
    layers = [(1, kernel, stride) for _, kernel, stride in LAYERS[name]]
    network = Convolutions(1, layers, whole_image=whole_image).requires_grad_(False)
    for parameter in network.parameters():
        parameter.fill_(0.1)
    return network


@pytest.mark.parametrize("name", LAYERS)
def test_every_pixel_is_seen_at_every_size_with_no_cell_to_spare(name):
    whole, plain = thin(name, whole_image=True), thin(name, whole_image=False)
    for size in range(25, 101):
        if (cells := convolved_shape(size, LAYERS[name])[1]) < 1:
            continue  # refused as too small
        shape = (1, size, size)
        assert seen(whole, shape).all(), size
        images = torch.rand(2, *shape)
        features = whole(images)
        assert features.shape[2] == cells + (not seen(plain, shape).all())
        torch.testing.assert_close(features[..., :cells, :cells], plain(images))


@pytest.mark.parametrize("preset", ["paper", "cpu"])
@pytest.mark.parametrize(
    ("recipe", "env"), [pair for pair in every_recipe("Catch", "Reach") if pair[0] != "sac-state"]
)
def test_every_recipes_new_policy_sees_all_that_is_stored(recipe, env, preset):
    settings = {"env.id": env, "env.frame_size": 46, "agent.hidden_size": 8}
    config = resolve(recipe, preset=preset, settings=settings)
    spec = inspect_env(config.env)
    torch.manual_seed(0)
    policy = build_policy(config, spec)

    def encode(stacks):
        return policy.encoder(centre(stacks, config.augmentation)).latent

    assert seen(encode, (config.env.frame_stack, *spec.frame_shape)).all()
    if history_settings(config) is not None:
        assert seen(policy.embedder, spec.frame_shape).all()


@pytest.mark.parametrize(
    ("recipe", "env", "cells"),
    [("der", "Pong", 3), ("der", "Catch", 4), ("drq", "walker-walk", 35), ("drq", "Reach", 36)],
)
def test_the_benchmarks_keep_their_papers_latents(recipe, env, cells):
    encoder = resolve(recipe, settings={"env.id": env}).encoder.build((1, 1, 84, 84))
    assert encoder.latent_shape[1:] == (cells, cells)


@pytest.mark.slow
def test_a_cue_in_any_corner_is_learnt(train):
    experiment = {"env": "choices:Corner-v0", "preset": "cpu", "steps": 1400, "eval_episodes": 100}
    run = train("der", **experiment, settings={"env.frame_size": 40})
    assert run.summary["score"]["mean"] >= 0.95  # seeing only the top left would give 0.5
