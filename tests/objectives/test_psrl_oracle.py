"""The tuned PSRL loss, its terms and its gradients against the slow transcription."""

import itertools
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from torch import nn

from psrl_batch import ABLATIONS, WEIGHTS, make_agent, make_clips
from psrl_oracle import Augmentation, Draws, Oracle, shift
from rl_repr.networks.augment import augment
from rl_repr.networks.heads import NoisyLinear

TERM_TOLERANCE = 1e-5
GRADIENT_TOLERANCE = 1e-4  # of each parameter's gradient norm


@torch.no_grad()
def enliven(agent):
    """A new network's outputs are mostly its biases and its flow is tiny, which hides faults."""
    for module in agent.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.5)
            module.bias.uniform_(-0.5, 0.5)
    if hasattr(agent.objectives["psrl"], "flow"):
        agent.objectives["psrl"].flow.output.weight.mul_(10)
    return agent


def recover_draw(stack, shifted, brightened):
    """The one shift and the one gain that explain a whole augmented stack."""
    shifted_bytes = (shifted * 255).round().byte()
    [(dy, dx)] = [
        offset
        for offset in itertools.product(range(-4, 5), repeat=2)
        if shift(stack[-1, 0], *offset).equal(shifted_bytes[-1, 0])
    ]
    return Augmentation(dy, dx, float(brightened.double().sum() / shifted.double().sum()))


def run_product(agent, clips):
    """The agent's loss, its update, and the random draws behind them."""
    stacks = {"clip": clips.frames[:, :-1], "bootstrap": clips.bootstrap}
    stacks["target"] = clips.frames[:, 1:]
    augmentations, passes = {}, [{}, {}, {}]

    def record_augmentation(given, *arguments):
        drawn = augment(given, *arguments)
        role = next(role for role, stack in stacks.items() if stack.equal(given))
        augmentations[role] = list(map(recover_draw, given, drawn.pixels, drawn.inputs))
        return drawn

    def record_noise(layer, arguments):
        if len(arguments) == 2 and arguments[1] is not None:
            twin = torch.Generator().set_state(arguments[1].get_state())
            sizes = [layer.in_features, layer.out_features]
            current = next(noise for noise in passes if names[layer] not in noise)
            current[names[layer]] = torch.randn(sum(sizes), generator=twin).split(sizes)

    names = {m: name for name, m in agent.policy.head.named_modules() if isinstance(m, NoisyLinear)}
    with ExitStack() as spies:
        spies.enter_context(mock.patch("rl_repr.objectives.host.augment", record_augmentation))
        for layer in names:
            spies.enter_context(layer.register_forward_pre_hook(record_noise))
        loss, update = agent.loss(clips, WEIGHTS)
    draws = Draws(**augmentations, online=passes[0], evaluator=passes[1], chooser=passes[2])
    return loss, update, draws


def expected_metrics(total, parts, clips):
    kept = ~clips.terminal[:, 0]
    expected = {
        "loss/total": total,
        "loss/rl": parts["rl"].mean(),
        "loss/psrl": parts["auxiliary"][kept].sum() / len(kept),
    }
    for name, values in parts.items():
        if name.endswith(("photometric", "spill", "smoothness", "_cosine", "_l1")):
            expected[f"psrl/{name}"] = values[kept].mean()
    if "ratio" in parts:
        expected["psrl/photometric_ratio"] = parts["ratio"]
    return expected


def compare(agent, oracle, clips):
    """The absolute error of each term, and the relative error of each parameter's gradient."""
    loss, update, draws = run_product(agent, clips)
    total, parts = oracle.loss(clips, WEIGHTS, draws)
    agent.zero_grad()
    loss.backward()
    total.backward()

    # The case must be able to show a fault: distinct draws, and flows that cross cells.
    assert len({*draws.clip, *draws.bootstrap}) == 2 * len(WEIGHTS)
    if "flows" in parts:
        assert parts["flows"].min() < -8
        assert parts["flows"].max() > 8
        assert parts["spill"].max() > 0.1

    expected = expected_metrics(total, parts, clips)
    unchecked = {name for name in update.metrics if "psrl" in name} - expected.keys()
    assert unchecked == {"psrl/projection_spread"}
    terms = {name: (update.metrics[name] - value).abs().item() for name, value in expected.items()}
    terms["loss"] = (loss - total).abs().item()
    terms["priorities"] = (update.priorities - parts["priority"]).abs().max().item()

    gradients = {}
    for name, parameter in agent.named_parameters():
        reference = oracle.parameters[name].grad
        gradients[name] = ((parameter.grad - reference).norm() / reference.norm()).item()
    return terms, gradients


def beyond(tolerance, errors):
    return {name: error for name, error in errors.items() if not error < tolerance}


def assert_matches(agent, clips, **oracle_settings):
    """Terms must match under every draw tried, and all gradients together under one of them.

    Under some draws a ReLU's input lies within fp32 rounding of zero, where the gradient jumps.
    Which draws depends on the CPU, so no seed is safe; a fault in the code shows under them all.
    """
    for seed in range(6):
        torch.manual_seed(seed)
        oracle = Oracle(agent.named_parameters(), **oracle_settings)
        term_errors, gradient_errors = compare(agent, oracle, clips)
        assert beyond(TERM_TOLERANCE, term_errors) == {}
        if not beyond(GRADIENT_TOLERANCE, gradient_errors):
            break
    assert beyond(GRADIENT_TOLERANCE, gradient_errors) == {}


@pytest.mark.parametrize("channels", [1, 3], ids=["grey", "colour"])
@pytest.mark.parametrize("terms", ABLATIONS)
def test_every_term_and_gradient_matches_the_oracle(terms, channels):
    agent = enliven(make_agent(terms, channels=channels))
    assert_matches(agent, make_clips(channels=channels), terms=terms)


def test_other_weights_radius_and_frame_shapes_match_the_oracle():
    chosen = {"radius": 2, "smoothness_weight": 0.3, "similarity_weight": 2, "distance_weight": 0.4}
    chosen |= {"correspondence_weight": 0.7, "still_weight": 0.4, "spill_weight": 0.2}
    settings = {f"objectives.psrl.{key}": value for key, value in chosen.items()}
    agent = enliven(make_agent(settings=settings | {"env.frame_stack": 3, "env.frame_size": 70}))
    assert_matches(agent, make_clips(stack=3, size=70), terms="C+T+P", **chosen)
