"""Rainbow's mathematics on worked values, and its wiring, under Atari's protocol."""

import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from rl_repr.agents.off_policy import discounted_return
from rl_repr.agents.policy import Exploration, Player
from rl_repr.agents.rainbow.losses import project_distribution
from rl_repr.agents.registry import build_agent
from rl_repr.compute.optimization import drop_faded_moments, fused_adam
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.networks.heads import NoisyLinear, QHead
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.checkpoint import load_newest

SIZE = 44  # the least at which PSRL has a flow


def make_agent(recipe, **agent_settings):
    settings = {"env.id": "Breakout", "env.frame_size": SIZE, "precision": "fp32"}
    config = resolve(recipe, preset="smoke", settings=settings | {"agent": agent_settings})
    torch.manual_seed(0)
    return build_agent(config, EnvSpec((1, SIZE, SIZE), actions=3), torch.device("cpu"))


def random_batch(size=4, *, future=0, rewards=None):
    """Clips of three steps in mid-episode, and their importance weights."""
    clips = Clips(
        frames=torch.randint(256, (size, 4 + future, 1, SIZE, SIZE), dtype=torch.uint8),
        bootstrap=torch.randint(256, (size, 4, 1, SIZE, SIZE), dtype=torch.uint8),
        actions=torch.randint(3, (size, 3)),
        rewards=torch.randn(size, 3) if rewards is None else tensor(rewards),
        terminal=torch.zeros(size, 3, dtype=torch.bool),
        valid=torch.ones(size, 3, dtype=torch.bool),
    )
    return clips, torch.ones(size)


def fix_outputs(stream, outputs):
    """Make a stream of the head give these outputs for every input."""
    with torch.no_grad():
        stream.output.weight.zero_()
        stream.output.bias.copy_(torch.as_tensor(outputs).flatten())


def trained(agent):
    return agent.optimizer.param_groups[0]["params"]


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


def test_an_n_step_return_stops_with_its_episode():
    # In mid-episode; ending on the third step; cut after two; ending on the first.
    returns, factors = discounted_return(
        rewards=tensor([[1.0, 4, 16]] * 4),
        terminal=tensor([[0, 0, 0], [0, 0, 1], [0, 0, 1], [1, 0, 0]]).bool(),
        valid=tensor([[1, 1, 1], [1, 1, 1], [1, 1, 0], [1, 0, 0]]).bool(),
        discount=0.5,
    )
    assert returns.tolist() == [1 + 2 + 4, 1 + 2 + 4, 1 + 2, 1]
    assert factors.tolist() == [0.125, 0, 0.25, 0]


@pytest.mark.parametrize(
    ("value", "factor", "expected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),
        (0, 0, [0, 1, 0]),
        (0.5, 0, [0, 0.75, 0.25]),
        (2, 0, [0, 0, 1]),
        (9, 1, [0, 0, 1]),
        (-9, 1, [1, 0, 0]),
        (2, 1, [0, 0.2, 0.8]),
        # The atoms move to −0.5, 0.5 and 1.5, and each splits 1 : 3 between its neighbours.
        (0.5, 0.5, [0.05, 0.15 + 0.225 + 0.125, 0.075 + 0.375]),
    ],
)
def test_the_projection_splits_each_atom_between_its_neighbours(value, factor, expected):
    projected = project_distribution(
        probabilities=tensor([[0.2, 0.3, 0.5]]),
        returns=tensor([value]).float(),
        factors=tensor([factor]).float(),
        support=tensor([-2.0, 0, 2]),
    )
    assert_close(projected, tensor([expected]).float())


@pytest.mark.parametrize("factor", [0, 0.99**20, 1])
def test_the_projection_keeps_all_mass_on_atoms_and_beyond_both_ends(factor):
    torch.manual_seed(0)
    support = torch.linspace(-10, 10, 51)
    returns = torch.cat([support, tensor([0, -25, 25]), torch.randn(50)])
    probabilities = torch.randn(len(returns), 51).softmax(dim=1)

    projected = project_distribution(
        probabilities=probabilities,
        returns=returns,
        factors=torch.full_like(returns, factor),
        support=support,
    )

    assert projected.min() >= 0
    assert_close(projected.sum(dim=1), torch.ones_like(returns))
    moved = (returns[:, None] + factor * support).clamp(-10, 10)
    assert_close(projected @ support, (probabilities * moved).sum(dim=1))


def test_dueling_centres_each_atoms_advantages_over_the_actions():
    head = QHead(inputs=4, hidden=2, actions=3, atoms=2, dueling=True, sigma=0)
    fix_outputs(head.value, [100.0, 200])
    fix_outputs(head.advantage, [[1.0, 10], [2, 20], [6, 60]])  # means 3 and 30
    assert head(torch.ones(1, 4, 1, 1)).tolist() == [[[98, 180], [99, 190], [103, 230]]]


@pytest.mark.parametrize(("double_q", "value"), [(True, 16), (False, 32)])
def test_double_q_lets_the_online_network_choose_and_the_target_value(double_q, value):
    agent = make_agent("otrainbow", loss="huber", discount=0.5, double_q=double_q)
    fix_outputs(agent.policy.head.advantage, [1.0, 5, 2])
    fix_outputs(agent.target.head.advantage, [8.0, 16, 32])
    clips, _ = random_batch(1, rewards=[[5.0, -3, 0.5]])  # clipped to 1, −1, 0.5
    assert agent.td_target(clips).item() == 1 - 0.5 + 0.125 + 0.125 * value


@pytest.mark.parametrize(("double_q", "action"), [(True, 2), (False, 0)])
def test_c51_bootstraps_from_the_action_with_the_best_mean(double_q, action):
    agent = make_agent("otrainbow", atoms=3, discount=1, double_q=double_q)
    online = tensor([[0.2, 0.6, 0.2], [0.45, 0.05, 0.5], [0.05, 0.55, 0.4]])  # means 0, 0.5, 3.5
    target = tensor([[0.1, 0.5, 0.4], [0.45, 0.05, 0.5], [0.8, 0.1, 0.1]])  # means 3, 0.5, −7
    fix_outputs(agent.policy.head.advantage, online.log())
    fix_outputs(agent.target.head.advantage, target.log())
    clips, _ = random_batch(1, rewards=[[0.0, 0, 0]])
    assert_close(agent.td_target(clips)[0], target[action])


def test_each_network_sees_the_bootstrap_stack_through_its_own_encoder():
    agent, latents = make_agent("der"), {}
    agent.update(*random_batch())  # now the two differ
    clips, _ = random_batch()
    for network in (agent.policy, agent.target):
        network.head.register_forward_pre_hook(lambda head, args: latents.update({head: args[0]}))

    agent.td_target(clips)

    for network in (agent.policy, agent.target):
        assert torch.equal(latents[network.head], network.encoder(clips.bootstrap / 255).latent)


def test_the_loss_is_that_of_the_clips_first_action():
    agent = make_agent("otrainbow", loss="huber", discount=0)
    fix_outputs(agent.policy.head.advantage, [1.0, 5, 2])
    clips, weights = random_batch(2, rewards=[[0.0, 0, 0]] * 2)
    clips.actions[:] = tensor([[2, 0, 1], [1, 0, 0]])
    assert agent.update(clips, weights).priorities.tolist() == [2, 5]


def test_the_huber_loss_turns_linear_at_one_and_its_priority_is_the_absolute_error():
    losses, priorities = make_agent("drq").td_loss(tensor([[1.5], [-2]]), tensor([[1.0], [1]]))
    assert losses.tolist() == [0.125, 2.5]
    assert priorities.tolist() == [0.5, 3]


@pytest.mark.parametrize(("priority", "bits"), [("cross_entropy", [2, 1.5]), ("kl", [1, 0])])
def test_c51_minimises_cross_entropy_under_either_priority(priority, bits):
    # The targets hold 1 and 1.5 bits, which the KL divergence leaves out.
    losses, priorities = make_agent("der", priority=priority).td_loss(
        tensor([[1.0, 1, 2], [1, 1, 2]]).log(), tensor([[0.5, 0.5, 0], [0.25, 0.25, 0.5]])
    )
    assert_close(losses, tensor([2, 1.5]) * math.log(2))
    assert_close(priorities, tensor(bits) * math.log(2))


def test_a_noisy_layer_equals_explicit_factorised_weight_noise():
    torch.manual_seed(0)
    layer, features = NoisyLinear(4, 3, sigma=0.5), torch.randn(5, 4)
    assert set(flat([layer.weight_sigma, layer.bias_sigma]).tolist()) == {0.5 / math.sqrt(4)}
    for sigma in (layer.weight_sigma, layer.bias_sigma):
        torch.nn.init.normal_(sigma)
    normal = torch.randn(7, generator=torch.Generator().manual_seed(1))
    noise_in, noise_out = (normal / normal.abs().sqrt()).split([4, 3])
    weight = layer.weight + layer.weight_sigma * torch.outer(noise_out, noise_in)
    explicit = features @ weight.T + layer.bias + layer.bias_sigma * noise_out

    found = layer(features, torch.Generator().manual_seed(1))

    assert_close(found, explicit)
    assert_close(
        *(torch.autograd.grad(y.square().sum(), layer.parameters()) for y in (found, explicit))
    )
    assert_close(layer(features), features @ layer.weight.T + layer.bias)


@pytest.mark.parametrize("recipe", ["der", "psrl"])
def test_every_pass_of_every_update_draws_new_noise(recipe):
    agent, drawn = make_agent(recipe), []

    def record(layer, args, output):
        drawn.append((output - layer.forward(args[0])).abs().sum().item())

    for network in filter(None, (agent.policy, agent.target)):
        network.head.advantage.output.register_forward_hook(record)
    batch = random_batch(future=1)
    for _ in range(2):
        torch.manual_seed(0)  # the same augmentation
        agent.loss(*batch)

    # Per update: the loss, the choice of the next action, and that action's value.
    assert len(set(drawn) - {0}) == 2 * 3


def test_the_sampled_and_the_bootstrap_stack_are_augmented_separately():
    agent, (clips, weights), seen = make_agent("drq"), random_batch(), []
    clips.frames[:] = clips.bootstrap[:] = clips.frames[0].clone()
    agent.policy.encoder.register_forward_pre_hook(lambda _, args: seen.append(args[0]))

    agent.loss(clips, weights)

    assert not torch.equal(*seen)
    for pixels in seen:
        gains = pixels.amax(dim=(1, 2, 3, 4), keepdim=True)
        assert len(gains.unique()) == 4
        assert len((255 * pixels / gains).round().unique(dim=0)) > 1  # the shifts differ too


def play(policy, *, training, greedy=False):
    """The actions taken on one unchanging stack."""
    player = Player(policy, 1, None if greedy else Exploration(np.random.default_rng(0), training))
    stacks = np.full((1, 4, 1, SIZE, SIZE), 100, np.uint8)
    return [player.act(stacks, np.array([step == 0]))[0].item() for step in range(100)]


@pytest.mark.parametrize("noise", [False, True])
def test_actors_draw_new_noise_at_every_step_and_evaluation_does_if_asked(noise):
    policy = make_agent("der", eval_epsilon=0, eval_noise=noise).policy
    fix_outputs(policy.head.advantage, torch.outer(tensor([0, 1e-5, 0]), policy.support))

    assert set(play(policy, training=True)) == {0, 1, 2}
    assert play(policy, training=True) == play(policy, training=True)
    assert set(play(policy, training=False)) == ({0, 1, 2} if noise else {1})
    assert play(policy, training=False) == play(policy, training=False)
    assert set(play(policy, training=False, greedy=True)) == {1}
    assert policy.evaluation_settings() == {"epsilon": 0, "noise": noise, "sampled": False}


def test_a_policy_without_noisy_layers_claims_no_noise():
    assert make_agent("drq").policy.evaluation_settings()["noise"] is False


@pytest.mark.parametrize(
    ("recipe", "schedule"),
    [
        ("drq", {-1600: 1, -1: 1, 0: 1, 2500: 0.55, 5000: 0.1, 90_000: 0.1}),
        ("psrl", {-2000: 1, -1: 1, 0: 0, 1: 0}),
        ("der", {-1600: 0, 0: 0}),
    ],
)
def test_epsilon_decays_from_the_end_of_the_warm_up(recipe, schedule):
    config = resolve(recipe, settings={"env.id": "Pong"}).agent
    assert {steps: config.epsilon(steps) for steps in schedule} == pytest.approx(schedule)


@pytest.mark.parametrize(
    ("training", "run_step", "epsilon"), [(True, 199, 1), (True, 250, 0.55), (False, 0, 0.25)]
)
def test_players_explore_at_the_scheduled_rate(training, run_step, epsilon):
    policy = make_agent("drq", epsilon_decay_steps=100, eval_epsilon=0.25).policy  # warm-up 200
    fix_outputs(policy.head.advantage, [0.0, 1, 0])
    player = Player(policy, 1000, Exploration(np.random.default_rng(0), training, run_step))

    actions, _ = player.act(np.zeros((1000, 4, 1, SIZE, SIZE), np.uint8), np.ones(1000, bool))

    shares = np.bincount(actions) / 1000
    assert shares == pytest.approx([epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3], abs=0.04)


def test_the_target_gets_no_gradient_and_is_copied_at_its_period():
    agent = make_agent("der", target_period=3)
    online = [flat(agent.policy.parameters())]
    for copied in (0, 0, 3, 3, 3, 6, 6):
        agent.update(*random_batch())
        online.append(flat(agent.policy.parameters()))
        assert not torch.equal(online[-1], online[-2])
        assert torch.equal(flat(agent.target.parameters()), online[copied])
    assert all(parameter.grad is None for parameter in agent.target.parameters())


def test_no_gradient_flows_through_a_target_that_is_the_online_network():
    assert not make_agent("drq").td_target(random_batch()[0]).requires_grad


def test_an_update_with_an_objective_steps_the_encoder_once():
    # Adam's first step moves a weight by the learning rate at most; two would go further.
    agent = make_agent("psrl", learning_rate=0.01, adam_epsilon=1e-12)
    before = flat(agent.policy.encoder.parameters())

    agent.update(*random_batch(future=1))

    moved = flat(agent.policy.encoder.parameters()) - before
    assert moved.abs().max().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("recipe", ["der", "psrl"])
def test_fused_adam_on_channels_last_weights_equals_plain_adam(recipe):
    agent = make_agent(recipe, learning_rate=0.01)
    assert not all(parameter.is_contiguous() for parameter in trained(agent))
    plain = [parameter.detach().clone().contiguous() for parameter in trained(agent)]
    optimizer = torch.optim.Adam(plain, 0.01, eps=1.5e-4, foreach=False, fused=False)

    for _ in range(3):
        agent.update(*random_batch(future=1))
        for twin, parameter in zip(plain, trained(agent), strict=True):
            twin.grad = parameter.grad.contiguous()
        optimizer.step()
        assert_close(flat(trained(agent)), flat(plain), rtol=0, atol=1e-6)


def test_a_dead_units_moments_never_turn_denormal_and_dropping_them_moves_no_weight():
    ours, plain = (torch.nn.Parameter(tensor([0.5, -0.25])) for _ in range(2))
    adam, reference = (
        fused_adam([ours], learning_rate=1e-4),
        torch.optim.Adam([plain], 1e-4, fused=True),
    )

    def denormal(state):
        return 0 < state["exp_avg"][0].abs() < torch.finfo().tiny

    for step in range(1000):
        ours.grad, plain.grad = (tensor([0.01 * (step == 0), 1e-3]) for _ in range(2))
        adam.step()
        drop_faded_moments(adam)
        reference.step()
        assert not denormal(adam.state[ours])
    assert denormal(reference.state[plain])
    assert torch.equal(ours, plain)


@pytest.mark.parametrize("faded", [0, math.inf])
def test_the_learner_drops_faded_moments(train, monkeypatch, faded):
    monkeypatch.setattr("rl_repr.compute.optimization._FADED", faded)
    monkeypatch.setattr("rl_repr.compute.optimization._STEPS_BETWEEN_DROPS", 1)
    saved = load_newest(train(steps=204).directory / "checkpoints").arrays("learner")
    assert any(saved[name].any() for name in saved if "/exp_avg" in name) == (faded == 0)


@pytest.mark.parametrize("cap", [None, 0.01, 1000])
def test_a_step_takes_this_batchs_gradient_scaled_down_to_the_cap(cap):
    agent, batch = make_agent("otrainbow", max_gradient_norm=cap), random_batch()
    agent.update(*random_batch())  # leaves a gradient that must not add to the next
    raw = flat(torch.autograd.grad(agent.loss(*batch)[0], trained(agent)))
    stepped = []
    agent.optimizer.register_step_post_hook(  # the fused step writes back what it used
        lambda *_: stepped.append(flat(parameter.grad for parameter in trained(agent)))
    )

    update = agent.update(*batch)

    assert 0.01 < raw.norm() < 1000
    assert_close(update.metrics["gradient_norm"], raw.norm(), rtol=1e-3, atol=0)
    scale = 0.01 / raw.norm() if cap == 0.01 else 1
    assert_close(stepped, [scale * raw], rtol=1e-3, atol=1e-9)
