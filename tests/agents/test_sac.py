"""SAC's mathematics on worked values, and its wiring."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.testing import assert_close

from pairings import Pairing
from rl_repr.agents.policy import Exploration, Player
from rl_repr.agents.registry import build_agent
from rl_repr.agents.sac.losses import critic_loss, soft_value, temperature_loss
from rl_repr.envs import EnvSpec
from rl_repr.networks.distributions import SquashedGaussian
from rl_repr.objectives import Context
from rl_repr.recipes.resolution import resolve
from scripted import SIZE, read

RAW = {"agent.scale_rewards": False}  # as on DMControl


def fix_outputs(perceptron, *outputs):
    with torch.no_grad():
        perceptron[-1].weight.zero_()
        perceptron[-1].bias.copy_(tensor(outputs))


def loss(run, clips, weights=None):
    weights = torch.ones(len(clips.rewards)) if weights is None else weights
    return run.agent.loss(Context.of_clips(run.agent.host, clips), weights)


def test_the_squashed_gaussian_matches_a_worked_value_and_torchs_own():
    # Both raw actions are ln 2, whose tanh is 0.6 with slope 0.64; their deviations are 1 and 2.
    actions, log_density = SquashedGaussian(
        mean=tensor([[math.log(2), math.log(2) - 2]]), log_std=tensor([[0, math.log(2)]])
    ).rsample(noise=tensor([[0.0, 1]]))
    assert actions.tolist() == [pytest.approx([0.6, 0.6])]
    density = 1 / (2 * math.pi) * math.exp(-0.5) / 2 / 0.64**2
    assert log_density.item() == pytest.approx(math.log(density))

    mean, log_std, noise = torch.randn(3, 50, 4, generator=torch.Generator().manual_seed(0)) / 2
    actions, log_density = SquashedGaussian(mean, log_std).rsample(noise)
    theirs = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    assert_close(log_density, theirs.log_prob(actions).sum(dim=1), atol=1e-3, rtol=0)


def test_a_saturated_action_has_a_finite_density():
    saturated = SquashedGaussian(mean=tensor([[50.0], [-50]]), log_std=torch.zeros(2, 1))
    _, log_density = saturated.rsample(noise=torch.zeros(2, 1))
    assert log_density.tolist() == pytest.approx([100 - math.log(4 * (2 * math.pi) ** 0.5)] * 2)


def test_the_losses_match_worked_values():
    q_values, log_density, half = tensor([[3.0, 1], [2, 5]]), tensor([-2.0, 4]), tensor(0.5)
    assert soft_value(q_values=q_values, log_density=log_density, temperature=half).tolist() == [
        2,
        0,
    ]
    assert critic_loss(q_values=q_values, target=tensor([2.0, 2])).tolist() == [1 + 1, 0 + 9]
    losses = temperature_loss(temperature=half, log_density=log_density, target_entropy=-1)
    assert losses.tolist() == [1.5, -1.5]


def test_an_update_logs_the_worked_losses():
    run = Pairing("sac", RAW | {"agent.discount": 0.5, "agent.learning_rate": 1e-12})
    agent, clips = run.agent, run.clips([0, 1])
    for twin, value in zip(
        (*agent.critic.twins, *agent.target_critic.twins), (3, 5, 8, 6), strict=True
    ):
        fix_outputs(twin, value)
    sample = agent.sample
    agent.sample = lambda latent, _: (drawn := sample(latent)[0], 0 * drawn.sum(dim=1) - 20)

    priorities, metrics = agent.update(
        replace(clips, rewards=tensor([[1.0], [7]])), tensor([1, 0.5])
    )

    # The soft next value is min(8, 6) + 0.1 × 20 = 8, so the targets are 5 and 11, unclipped.
    expected = {"loss/rl": (4 + 0 + 64 + 36) / 2, "loss/total": (4 + 0.5 * 100) / 2, "q_value": 4}
    expected |= {"loss/actor": -(3 + 2), "sac/entropy": 20, "sac/temperature": 0.1}
    assert {name: metrics[name].item() for name in expected} == pytest.approx(expected)
    assert priorities.tolist() == pytest.approx([1, 7])
    # The entropy is above its target of −2, and Adam's first step is as long as its rate.
    assert agent.target_entropy == -2
    assert agent.log_temperature.item() == pytest.approx(math.log(0.1) - 1e-4, abs=1e-6)


@pytest.mark.parametrize(("env", "last"), [("SteeredCut", 1 + 0.9 * 5), ("Steered", 1)])
def test_a_time_limit_bootstraps_from_the_true_last_frame_and_an_end_does_not(env, last):
    run = Pairing("sac", {"agent.discount": 0.9}, env=f"scripted:{env}-v0")
    # A stack is worth the step that its newest frame shows; a reset would show 0.
    run.agent.next_value = lambda view, _: tensor(
        read(view.pixels.mul(255).round())[:, -1, 2]
    ).float()
    for twin in run.agent.critic.twins:
        fix_outputs(twin, 0)
    targets = loss(run, run.clips(range(6)))[1].priorities
    assert targets.tolist() == pytest.approx([1.9, 2.8, 3.7, 4.6, last, 1.9])


def test_the_first_frame_fills_the_stack_when_acting_and_in_replay():
    run, acted_on = Pairing("sac", env="scripted:Steered-v0", steps=0), []
    player = run.collector._groups[0]._player
    act = player.act
    player.act = lambda stacks, *rest: (acted_on.append(stacks[0].copy()), act(stacks, *rest))[1]
    run.collect(12)
    stored = run.clips(range(7)).frames[:, :3]
    np.testing.assert_array_equal(stored, acted_on[:7])
    assert read(stored)[4:, :, 1:].tolist() == [
        [[0, 2], [0, 3], [0, 4]],
        [[1, 0], [1, 0], [1, 0]],
        [[1, 0], [1, 0], [1, 1]],
    ]


def test_the_actors_step_moves_nothing_but_the_actor_and_the_temperature():
    run = Pairing("sac", RAW)
    run.agent.critic_optimizer.step = lambda **_: None
    run.agent.update_target = lambda: None
    assert run.parts_moved_by_an_update() == {"policy.actor", "log_temperature"}


def test_the_critics_step_trains_the_encoder_and_the_actor_waits_its_turn():
    run = Pairing("sac", RAW)
    everything = {"policy.encoder", "critic", "policy.actor", "log_temperature"}
    everything |= {"target_encoder", "target_critic"}
    assert run.parts_moved_by_an_update() == everything
    assert run.parts_moved_by_an_update() == {"policy.encoder", "critic"}
    assert run.parts_moved_by_an_update() == everything


def test_targets_get_no_gradient_and_move_at_their_rates():
    run = Pairing("psrl", {"agent.learning_rate": 0.1}, env="Reach")
    agent = run.agent
    pairs = [
        (agent.target_encoder, agent.policy.encoder, 0.05),
        (agent.target_critic.projection, agent.critic.projection, 0.05),
        (agent.target_critic.twins, agent.critic.twins, 0.01),
    ]
    flat = torch.nn.utils.parameters_to_vector
    values = lambda module: flat(p.contiguous() for p in module.parameters())  # noqa: E731
    before = [values(target) for target, _, _ in pairs]
    run.update()
    for (target, online, rate), old in zip(pairs, before, strict=True):
        assert all(parameter.grad is None for parameter in target.parameters())
        assert (values(online) - old).abs().max() > 0.09
        assert_close(values(target), old + rate * (values(online) - old))


def test_the_next_action_comes_from_the_online_encoder_and_its_value_from_the_target():
    run, given = Pairing("sac", {"agent.learning_rate": 0.01}), {}
    agent, clips = run.agent, run.clips([1, 2])
    run.update()
    for name, module in (("actor", agent.policy.actor), ("critic", agent.target_critic)):
        module.register_forward_pre_hook(lambda _, x, name=name: given.update({name: x[0]}))
    loss(run, clips)
    assert_close(given["actor"], agent.policy.encoder(clips.frames[:, 1:] / 255).latent)
    assert_close(given["critic"], agent.target_encoder(clips.frames[:, 1:] / 255).latent)
    assert not given["actor"].allclose(given["critic"])


def test_drq_averages_two_targets_and_sums_the_loss_over_two_views():
    run, seen = Pairing("drq", {"agent.discount": 1}, env="Reach"), []
    values = iter([2.0, 6])
    run.agent.next_value = lambda view, _: torch.full((8,), next(values))
    for twin in run.agent.critic.twins:
        fix_outputs(twin, 1)
    run.agent.policy.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    clips = replace(run.clips(range(8)), rewards=torch.zeros(8, 1))
    assert loss(run, clips)[0] == 2 * 2 * (4 - 1) ** 2
    assert len(torch.stack(seen).unique(dim=0)) == 4


@pytest.mark.parametrize("augmentation", ["none", "crop", "translate", "shift+intensity"])
def test_psrl_encodes_ten_frames_a_sample(augmentation):
    run, frames = Pairing("psrl", {"augmentation": augmentation}, env="Reach"), []
    for encoder in (run.agent.policy.encoder, run.agent.target_encoder):
        encoder.convolutions.register_forward_hook(
            lambda _, x, y: frames.append((len(y), y.requires_grad))
        )
    assert "loss/actor" in run.update()
    assert frames == [(8 * 3, True), (8 * 3, False), (8 * 3, False), (8, False)]


@pytest.mark.parametrize(
    ("recipe", "settings", "stored", "side"),
    [
        ("psrl", {}, 84, 35),
        ("rad", {}, 100, 35),
        (
            "rad",
            {"augmentation": "translate", "augmentation.canvas": True, "env.frame_size": 100},
            100,
            47,
        ),
    ],
)
def test_the_networks_have_the_papers_sizes(recipe, settings, stored, side):
    config = resolve(recipe, settings={"env.id": "cartpole-swingup"} | settings)
    assert config.env.stored_size == stored
    agent = build_agent(config, EnvSpec((3, stored, stored), 1, True), torch.device("cpu"))
    shapes = [tuple(p.shape) for p in agent.critic.parameters() if p.ndim == 2]
    assert shapes == [(50, 32 * side * side), *[(1024, 51), (1024, 1024), (1, 1024)] * 2]
    kernel = agent.policy.encoder.convolutions[2].weight
    assert kernel.count_nonzero() == kernel[:, :, 1, 1].count_nonzero()
    assert_close(kernel[:, :, 1, 1] @ kernel[:, :, 1, 1].T, 2 * torch.eye(32))


def test_strided_convolutions_start_with_whole_kernels():
    encoder = Pairing("sac", {"encoder.convolutions": "compact"}).agent.policy.encoder
    assert encoder.convolutions[2].weight.all()


def test_it_acts_uniformly_in_the_warm_up_then_samples_and_evaluates_with_the_mean():
    policy = Pairing("sac").agent.policy
    # Log deviations span −10 to 2, so these outputs give −4 and −1.
    fix_outputs(policy.actor.layers, 0.5, -0.25, 0, math.atanh(0.5))
    stacks = np.zeros((1000, 3, 3, SIZE, SIZE), np.uint8)

    def act(step, *, training):
        player = Player(policy, 1000, Exploration(np.random.default_rng(0), training, step))
        return player.act(stacks, np.ones(1000, bool))[0]

    warm_up, raw = act(199, training=True), np.arctanh(act(200, training=True))
    assert np.quantile(warm_up, [0, 0.25, 0.5, 1]) == pytest.approx([-1, -0.5, 0, 1], abs=0.06)
    assert raw.mean(axis=0) == pytest.approx([0.5, -0.25], abs=0.04)
    assert raw.std(axis=0) == pytest.approx(np.exp([-4, -1]), rel=0.1)
    assert_close(act(0, training=False), np.tanh(np.float32([[0.5, -0.25]] * 1000)))
