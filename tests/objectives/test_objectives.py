"""SPR, CURL, the autoencoder and temporal alignment on worked values."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

from pairings import Pairing
from rl_repr.compute.optimization import frozen_copy, move_towards
from rl_repr.networks.layers import min_max
from rl_repr.objectives.autoencoder import dithered
from rl_repr.objectives.curl import contrastive_loss
from rl_repr.objectives.spr import prediction_errors
from scripted import read


def answer(module, *outputs):
    """Make a module give these outputs in turn."""
    turns = iter(outputs)
    module.forward = lambda *_: tensor(next(turns))


def record_inputs(module):
    seen = []
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    return seen


def test_sprs_error_is_the_squared_distance_between_directions():
    predicted, target = tensor([[2.0, 0], [0, 5], [-1, 0], [3, 4]]), tensor([[7.0, 0]] * 4)
    assert prediction_errors(predicted=predicted, target=target).tolist() == pytest.approx(
        [0, 2, 4, 0.8]
    )


@pytest.mark.parametrize(("env", "last"), [("Ends", 0), ("Cut", 0.8 / 3)])
def test_spr_averages_its_steps_and_masks_those_past_the_episode(env, last):
    run = Pairing("spr", {"objectives.spr.steps": 3}, env=f"scripted:{env}-v0")
    spr = run.agent.objectives["spr"]
    answer(spr.predictor, [[3.0, 4]] * 2 + [[0.0, 1]] * 2 + [[-1.0, 0]] * 2)  # errors 0.8, 2 and 4
    spr._targets = lambda _: tensor([[1.0, 0]] * 6)
    losses, _ = run.agent.objectives.add_to(torch.zeros(2), run.context([0, 4]))
    assert losses.tolist() == pytest.approx([5 * (0.8 + 2 + 4) / 3, 5 * last])


def test_spr_rolls_its_own_predictions_on_with_the_recorded_actions_towards_later_stacks():
    run = Pairing("spr", {"augmentation": "none", "objectives.spr.target_rate": 1}, env="Reach")
    spr, host, context = run.agent.objectives["spr"], run.agent.host, run.context([3, 6, 9])
    frames, latent, expected = context.frames / 255, context.query.latent, 0
    for step in range(5):
        latent = spr.transition(min_max(latent), context.actions[:, step])
        target = host.project(min_max(host.encoder(frames[:, step + 1 : step + 4]).latent))
        expected += 2 - 2 * torch.cosine_similarity(spr.predictor(host.project(latent)), target)
    assert_close(spr(context)[0], expected / 5, atol=1e-3, rtol=0)
    assert not spr._targets(context).requires_grad


def test_sprs_target_is_the_online_network_with_augmentation_and_a_slow_copy_without():
    assert Pairing("spr").agent.objectives["spr"].average is None
    run = Pairing("spr", {"augmentation": "none", "agent.learning_rate": 0.1})
    average, online = run.agent.objectives["spr"].average, run.agent.policy
    pairs = [(average.encoder.convolutions[0], online.encoder.convolutions[0])]
    pairs += [(average.head.value.hidden, online.head.value.hidden)]
    before, used = [slow.weight.clone() for slow, _ in pairs], record_inputs(average.encoder)
    run.update()
    assert len(used) == 5
    for (slow, fast), old in zip(pairs, before, strict=True):
        assert slow.weight.grad is None
        assert not slow.weight.allclose(old, atol=1e-4)
        assert_close(slow.weight, 0.99 * old + 0.01 * fast.weight)


def test_a_target_copies_batch_norms_statistics_and_keeps_none_of_its_own():
    online = nn.BatchNorm1d(1, momentum=1)
    target = frozen_copy(online)
    target(tensor([[100.0], [200]]))
    assert target.running_mean == 0
    online(tensor([[1.0], [3]]))
    move_towards(target, online, 0.01)
    assert target.running_mean == 2


def test_curls_loss_matches_worked_values():
    # qᵀW is (1, 2) and (0, 1), so the logits are (1, 3) and (0, 1).
    losses, found = contrastive_loss(
        queries=torch.eye(2), keys=tensor([[1.0, 0], [1, 1]]), bilinear=tensor([[1.0, 2], [0, 1]])
    )
    assert losses.tolist() == pytest.approx([math.log(1 + math.e**2), math.log(1 + 1 / math.e)])
    assert found.tolist() == [False, True]


def test_curl_on_atari_scales_its_logits_and_keeps_its_views_from_q_learning():
    run = Pairing("curl")
    curl, context = run.agent.objectives["curl"], run.context([1, 2])
    online, slow = record_inputs(run.agent.policy.encoder), record_inputs(curl.key_encoder)
    answer(curl.head, (10 * torch.eye(2, 128)).tolist())
    answer(curl.key_head, torch.eye(2, 128).tolist())
    curl.bilinear.data = torch.eye(128)
    assert curl(context)[0].tolist() == pytest.approx([math.log(1 + 1 / math.e)] * 2)
    assert_close(context.query.inputs, context.stack() / 255)
    assert len(torch.stack([online[0][0], slow[0][0], context.query.inputs]).unique(dim=0)) == 3


def test_curls_keys_on_atari_follow_with_momentum_0_999():
    run = Pairing("curl", {"agent.learning_rate": 1, "agent.adam_epsilon": 1e-12})
    curl = run.agent.objectives["curl"]
    slow = [curl.key_encoder.convolutions[0].weight, curl.key_head[0].weight]
    before = [weight.clone() for weight in slow]
    run.update()
    for weight, old in zip(slow, before, strict=True):
        assert weight.grad is None
        assert (weight - old).abs().max().item() == pytest.approx(0.001, rel=1e-3)


def test_curl_on_dmcontrol_contrasts_the_critics_features_with_its_targets():
    run = Pairing("curl", env="Reach")
    agent, context = run.agent, run.context([1, 2])
    online, slow = record_inputs(agent.policy.encoder), record_inputs(agent.target_encoder)
    answer(agent.critic.projection, (2 * torch.eye(2, 50)).tolist())
    answer(agent.target_critic.projection, torch.eye(2, 50).tolist())
    agent.objectives["curl"].bilinear.data = torch.eye(50)
    assert agent.objectives["curl"](context)[0].tolist() == pytest.approx(
        [math.log(1 + math.e**-2)] * 2
    )
    assert not online[0][0].equal(slow[0][0])


def test_the_autoencoders_target_keeps_five_bits_and_fills_each_bin():
    torch.manual_seed(0)
    target = dithered(tensor([0, 7, 8, 255]).expand(2000, 4) / 255, bits=5)
    assert (32 * target.amin(dim=0)).tolist() == pytest.approx([-16, -16, -15, 15], abs=0.01)
    assert (32 * target.amax(dim=0)).tolist() == pytest.approx([-15, -15, -14, 16], abs=0.01)


def test_the_autoencoders_loss_matches_worked_values(monkeypatch):
    run = Pairing(
        "sac-ae", {"objectives.autoencoder": {"feature_penalty": 0.01, "weight_decay": 0.1}}
    )
    autoencoder, context = run.agent.objectives["autoencoder"], run.context([0])
    for parameter in autoencoder.parameters():
        nn.init.zeros_(parameter)
    nn.init.constant_(autoencoder.decoder[-1].bias, 0.25)  # nine channels
    answer(run.agent.critic.projection, [[2.0] * 50])
    monkeypatch.setattr(torch, "rand_like", torch.zeros_like)
    losses, logged = autoencoder(replace(context, frames=torch.full_like(context.frames, 64)))
    error = (0.25 - (8 / 32 - 0.5)) ** 2
    assert logged["error"].item() == error
    assert losses.item() == pytest.approx(error + 0.01 * 50 * 4 / 2 + 0.1 * 9 * 0.25**2 / 2)


def test_the_decoder_mirrors_the_papers_encoder():
    papers = {"env.frame_size": 84, "encoder.whole_image": False}
    decoder = Pairing("sac-ae", papers).agent.objectives["autoencoder"].decoder
    layers = [
        (layer.out_channels, layer.stride[0], layer.output_padding[0]) for layer in decoder[1::2]
    ]
    assert layers == [(32, 1, 0)] * 3 + [(9, 2, 1)]
    assert decoder(torch.zeros(1, 32, 35, 35)).shape == (1, 9, 84, 84)


def aligned(env):
    settings = {"objectives.alignment": {"shift": 0, "temperature": 0.5, "embedding_size": 2}}
    return Pairing("sac", settings, env=f"scripted:{env}-v0")


def test_alignment_matches_worked_values_and_masks_a_terminal_step():
    run = aligned("Steered")
    alignment = run.agent.objectives["alignment"]
    answer(alignment.output, [[5.0, 0], [3, 4], [0, 2], [-7, 0]])

    def surprise(partner, *negatives):
        return math.log(sum(math.exp(2 * dot) for dot in (partner, *negatives))) - 2 * partner

    first = surprise(0.6, 0, -1) + surprise(0.6, 0.8, -0.6)
    assert alignment(run.context([0, 4]))[0].tolist() == pytest.approx([first, 0])


@pytest.mark.parametrize(
    ("env", "step", "gaps"),
    [("SteeredCut", 0, [1, 2, 3, 4]), ("SteeredCut", 3, [1, 2]), ("Steered", 3, [1])],
)
def test_alignments_gap_is_uniform_over_what_is_left_of_the_episode(env, step, gaps):
    run = aligned(env)
    seen = record_inputs(run.agent.policy.encoder)
    with torch.no_grad():
        run.agent.objectives["alignment"](run.context([step] * 200))
    first, later = read(seen[0][0].mul(255).round())[:, -1].reshape(200, 2, 3).transpose(1, 0, 2)
    assert (first[:, :2] == later[:, :2]).all()
    counts = Counter((later - first)[:, 2].tolist())
    assert counts == pytest.approx(dict.fromkeys(gaps, 200 / len(gaps)), abs=22)
