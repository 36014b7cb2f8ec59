"""The parts of PlaNet, Dreamer and DreamerV3, on cases that can be worked by hand."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from rl_repr.agents.dreamerv3.losses import ReturnRange, kl_losses, replay_returns
from rl_repr.agents.planet.planner import plan
from rl_repr.agents.policy import Exploration, Observation
from rl_repr.agents.registry import build_agent
from rl_repr.agents.world_models.returns import lambda_returns
from rl_repr.agents.world_models.rssm import Categoricals, Gaussians, ModelState
from rl_repr.compute.optimizers import LaProp
from rl_repr.envs import EnvSpec
from rl_repr.experience import Windows
from rl_repr.networks.chance import CERTAIN, Chance
from rl_repr.networks.pooled import DoublingConv2d, Pooled
from rl_repr.networks.two_hot import TwoHot
from rl_repr.recipes.resolution import resolve
from world_model_oracle import make_rows

SHAPE = (3, 48, 48)


def make_agent(recipe, settings=None, *, shape=SHAPE, actions=2, continuous=True):
    given = {"env.id": "walker-walk", "env.frame_size": 48, "precision": "fp32", "encoder.depth": 2}
    given |= {"agent.recurrent_size": 16, "agent.hidden_size": 8, "agent.latents": 3}
    run = resolve(recipe, settings=given | (settings or {}))
    torch.manual_seed(0)
    return build_agent(run, EnvSpec(shape, actions, continuous), torch.device("cpu"))


def seeded():
    return Chance(torch.Generator().manual_seed(0))


def test_the_gaussian_kl_sums_over_latents():
    def outputs(means, stds):
        return torch.cat([torch.tensor(means), (torch.tensor(stds) - 0.1).expm1().log()])

    # KL(N(3, 1) ‖ N(1, 2²)) = ln 2 + (1 + 4) / 8 − ½, and KL(N(0, 1) ‖ N(1, 1)) = ½.
    posterior, prior = outputs([3.0, 0], [1.0, 1]), outputs([1.0, 1], [2.0, 1])
    found = Gaussians(2).kl(posterior=posterior, prior=prior)
    assert found.item() == pytest.approx(math.log(2) + 5 / 8)


@pytest.mark.parametrize(
    ("recipe", "divergences", "loss", "gradient"),
    [
        ("planet", [1.0, 4.0], 0.5, [0, 0.5]),  # the mean is below 3, but one step is not
        ("planet", [1.0, 9.0], 3, [0, 0.5]),
        ("planet", [1.0, 2.0], 0, [0, 0]),
        ("dreamer", [1.0, 4.0], 3, [0, 0]),
        ("dreamer", [1.0, 9.0], 5, [0.5, 0.5]),  # the step below 3 is pulled down too
    ],
)
def test_planet_floors_each_step_and_dreamer_the_mean(recipe, divergences, loss, gradient):
    divergences = torch.tensor([divergences], requires_grad=True)
    found = make_agent(recipe).kl_loss(divergences)
    found.backward()
    assert found.item() == loss
    assert divergences.grad.tolist() == [gradient]


def test_each_of_dreamerv3s_kl_losses_trains_one_side_above_its_floor():
    # Mixed with 1% of uniform, odds of 9 to 1 are 0.896 and 0.104, and of 3 to 1 0.7475 and 0.2525.
    posterior = torch.tensor([[[9.0, 1], [3, 1]]]).log().requires_grad_()
    prior = torch.tensor([[[1.0, 9], [1, 3]]]).log().requires_grad_()
    above, below = 0.792 * math.log(0.896 / 0.104), 0.495 * math.log(0.7475 / 0.2525)
    assert below < 1 < (above + below) / 2
    losses = kl_losses(Categoricals(1, 2), posterior=posterior, prior=prior, free_nats=1)

    for loss, sides in zip(losses, [(prior, posterior), (posterior, prior)], strict=True):
        assert_close(loss, torch.tensor([[above, 1]]))
        trained, fixed = torch.autograd.grad(loss.sum(), sides, allow_unused=True)
        assert fixed is None
        assert trained[0, 0].all()
        assert not trained[0, 1].any()


def test_categorical_samples_follow_the_mixed_probabilities():
    logits = torch.tensor([3.0, 1, 0]).log().repeat(40_000, 1)
    shares = Categoricals(1, 3).sample(logits, seeded()).mean(dim=0)
    wanted = 0.99 * torch.tensor([0.75, 0.25, 0]) + 0.01 / 3
    assert ((shares - wanted).abs() < 4 * (wanted * (1 - wanted) / 40_000).sqrt()).all()


@pytest.mark.parametrize(
    ("trace_decay", "wanted"),
    [
        (0, [1 + 0.5 * 10, 2 + 20, 3 + 0.25 * 40]),
        (1, [1 + 0.5 * 15, 2 + 13, 13]),
        (0.75, [1 + 0.5 * (2.5 + 0.75 * 16.75), 2 + 5 + 0.75 * 13, 13]),
    ],
)
def test_lambda_returns(trace_decay, wanted):
    found = lambda_returns(
        rewards=torch.tensor([[1.0, 2, 3]]),
        discounts=torch.tensor([[0.5, 1, 0.25]]),
        next_values=torch.tensor([[10.0, 20, 40]]),
        trace_decay=trace_decay,
    )
    assert found.tolist() == [wanted]


@pytest.mark.parametrize(
    ("marks", "wanted"),
    [
        ("....", [1 + 0.5 * (2 + 0.75 * 29.5), 2 + 0.5 * (4 + 0.75 * 68)]),
        ("..TF", [1 + 0.5 * (2 + 0.75 * 2), 2]),
        ("..LF", [1 + 0.5 * (2 + 0.75 * 10), 2 + 0.5 * 16]),  # a time limit still bootstraps
    ],
)
def test_replay_returns_stop_at_an_episodes_end(marks, wanted):
    rows = make_rows([marks], (1,), 1) | {"rewards": torch.tensor([[1000.0, 1, 2, 4]])}
    imagined = torch.tensor([[1000.0, 8, 16, 128]])
    windows = Windows(**rows, extras={})
    found = replay_returns(windows, imagined=imagined, discount=0.5, trace_decay=0.75)
    assert found[0, :2].tolist() == wanted
    assert found.shape == (1, 3)


def test_a_two_hot_target_is_split_by_its_value_and_not_by_its_symlog():
    low, high = math.expm1(20 / 127 * 10), math.expm1(20 / 127 * 11)
    between = 0.75 * low + 0.25 * high
    targets = torch.tensor([0, between, -between, 1e12, -1e12])
    log_probabilities = torch.zeros(5, 255, requires_grad=True)
    TwoHot().loss(log_probabilities, targets).sum().backward()

    wanted = torch.zeros(5, 255)
    wanted[range(5), [127, 137, 117, 254, 0]] = torch.tensor([1, 0.75, 0.75, 1, 1])
    wanted[[1, 2], [138, 116]] = 0.25
    assert_close(-log_probabilities.grad, wanted)


def test_dreamerv3_starts_by_predicting_exactly_zero():
    agent = make_agent("dreamerv3")
    dream = agent.dream(ModelState(torch.randn(4, 16), torch.randn(4, agent.policy.latents.size)))
    assert not dream.values.any()
    assert not dream.returns.any()


def test_the_return_range_rises_from_zero_and_never_enlarges_advantages():
    divisor, returns = ReturnRange(), torch.arange(101.0) - 30  # the percentiles are 90 apart
    returns[0], returns[-1] = -1e6, 1e6
    assert divisor(returns).item() == 1  # and not 0.9
    assert divisor(returns).item() == pytest.approx(0.99 * 0.9 + 0.9)
    assert divisor(torch.ones(101)).item() == pytest.approx(0.99 * 1.791)


def test_laprop_clips_and_then_divides_before_it_adds_momentum():
    weight = nn.Parameter(torch.tensor([10.0]))
    optimizer = LaProp([weight], learning_rate=1, warmup=2)
    for gradient in (100.0, -1.0):
        assert weight.item() == 10  # the first rate is 0
        weight.grad = torch.tensor([gradient])
        optimizer.step()
    # 100 is clipped to 0.3 · 10, and is 1 once it is divided by its own size.
    second = -1 / math.sqrt((0.999 * 3**2 + 1) / 1.999)
    assert weight.item() == pytest.approx(10 - 0.5 * (0.9 * 1 + second) / 1.9)


@pytest.mark.parametrize("sides", [(1, 1), (3, 4)])
def test_a_doubling_convolution_equals_repeating_and_convolving(sides):
    torch.manual_seed(0)
    layer = DoublingConv2d(3, 2).double()
    maps = torch.randn(2, 3, *sides, dtype=torch.float64, requires_grad=True)
    repeated = maps.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)
    found, wanted = layer(maps), F.conv2d(repeated, layer.weight, layer.bias, padding=2)
    assert_close(found, wanted)
    inputs, pull = [maps, *layer.parameters()], torch.randn_like(wanted)
    assert_close(*(torch.autograd.grad(one, inputs, pull) for one in (found, wanted)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("sides", [(4, 6), (5, 3)])
def test_the_pool_has_the_gradient_of_torchs_own(sides, layout):
    torch.manual_seed(0)
    maps = torch.randint(-3, 3, (2, 3, *sides)).float()  # with ties, as flat backgrounds give
    maps = maps.contiguous(memory_format=layout).requires_grad_()
    found, wanted = Pooled(3, 2, dropout=0)[1](maps), F.max_pool2d(maps, 2, ceil_mode=True)
    assert_close(found, wanted)
    pull = torch.randn(wanted.shape)
    assert_close(*(torch.autograd.grad(one, maps, pull) for one in (found, wanted)))


def test_the_planner_finds_each_states_best_plan_within_the_bounds():
    best = torch.tensor([[[0.5, -0.2], [3, 0]], [[-0.7, -2], [0.1, 0.9]]])

    def returns_of(plans):
        assert plans.abs().max() <= 1
        return -(plans - best[:, None]).square().sum(dim=(2, 3))

    found = plan(
        returns_of, best.shape, iterations=10, candidates=1000, elites=100, chance=seeded()
    )
    assert_close(found, best.clamp(-1, 1), rtol=0, atol=0.02)


def test_the_planner_refits_to_the_elites(monkeypatch):
    noise = iter([[0.2, 0.6, 5, -3], [1, -0.5, 2, -1]])
    monkeypatch.setattr(Chance, "normal", lambda _, like: torch.tensor(next(noise)).view_as(like))
    tried = []

    def returns_of(plans):
        tried.append(plans.flatten())
        return -(plans[..., 0, 0] - 0.45).abs()

    found = plan(returns_of, (1, 1, 1), iterations=2, candidates=4, elites=2, chance=Chance())
    # The first elites, 0.2 and 0.6, have a mean of 0.4 and a population variance of 0.04.
    std = math.sqrt(0.04 + 1e-6)
    wanted = torch.tensor([[0.2, 0.6, 1, -1], [0.4 + std * x for x in (1, -0.5, 2, -1)]])
    assert_close(torch.stack(tried), wanted, rtol=0, atol=5e-7)
    assert found.item() == pytest.approx(0.4 + std / 4)


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def planet_on_a_line(*, cliff):
    """Each action is added to a position, which is the reward. The episode ends beyond `cliff`."""
    settings = {"agent.predicts_ends": True, "agent.planning_steps": 4, "agent.recurrent_size": 1}
    policy = make_agent("planet", settings, actions=1).policy
    policy.rssm.core = Formula(lambda state, actions: state.h + actions)
    policy.reward_head = Formula(lambda features: features[:, :1])
    policy.continue_head = Formula(lambda features: 100 * (cliff - features[:, :1]).sign())
    return policy


@torch.no_grad()
def test_planet_counts_the_reward_at_a_predicted_end_and_none_after_it():
    start = ModelState(torch.tensor([[0.0], [1.0]]), torch.zeros(2, 3))
    plans = torch.tensor([[1.0, 1, -1, 1], [0.25, 0, 0, 1]]).expand(2, -1, -1)[..., None]
    found = planet_on_a_line(cliff=1.5).returns(start, plans, CERTAIN)
    assert_close(found, torch.tensor([[1 + 2, 3 * 0.25 + 1.25], [2, 3 * 1.25 + 2.25]]))


@torch.no_grad()
@pytest.mark.parametrize(("cliff", "wanted"), [(100, [1, 1]), (2, [0.5, -0.5])])
def test_planet_plays_the_first_action_of_the_best_plan(cliff, wanted):
    # With a cliff at 2, the best is to wait just before it, and jump at the last step.
    start = ModelState(torch.tensor([[1.5], [2.5]]), torch.zeros(2, 3))
    exploration = Exploration(np.random.default_rng(0), training=False)
    found = planet_on_a_line(cliff=cliff).decide(start, None, exploration).actions
    assert found[:, 0].tolist() == pytest.approx(wanted, abs=0.2)


@pytest.mark.parametrize("recipe", ["dreamer", "dreamerv3"])
def test_two_cameras_side_by_side_are_decoded_whole(recipe):
    agent = make_agent(recipe, shape=(3, 48, 96))
    decoded = agent.decode(ModelState(*(part[None] for part in agent.policy.rssm.blank(1))))
    assert decoded.shape == (1, 1, 3, 48, 96)


def test_planet_sees_five_bits_and_noise_in_place_of_the_rest():
    policy = make_agent("planet").policy
    frames = torch.arange(256, dtype=torch.uint8).repeat(27).view(1, 1, *SHAPE)
    within = 32 * policy.seen(frames, seeded()) - frames // 8
    assert -1e-5 < within.min() < 0.01
    assert 0.99 < within.max() < 1 + 1e-5
    assert within.std().item() == pytest.approx(12**-0.5, rel=0.03)
    assert_close(32 * policy.seen(frames, CERTAIN), frames // 8 + 0.5)


@torch.no_grad()
@pytest.mark.parametrize(
    ("recipe", "continuous"),
    [("planet", True), ("dreamer", True), ("dreamerv3", True), ("dreamerv3", False)],
)
def test_acting_step_by_step_equals_filtering_the_window(monkeypatch, recipe, continuous):
    search = {"agent.candidates": 4, "agent.elites": 2, "agent.iterations": 1}
    agent = make_agent(recipe, search if recipe == "planet" else {}, continuous=continuous)
    policy = agent.policy
    rows = make_rows(["F.TF.", "FLF.."], SHAPE, 2, continuous=continuous)

    # The same noise for each row at every step, whether one step is drawn for or all.
    def ramp(_, like):
        if like.ndim == 5:
            return torch.full_like(like, 0.25)
        return torch.linspace(0.1, 0.9, like.numel()).view(like.shape)

    monkeypatch.setattr(Chance, "uniform", ramp)
    monkeypatch.setattr(Chance, "normal", lambda _, like: 2 * torch.ones_like(like))
    exploration = Exploration(np.random.default_rng(0), training=True, steps=10**6)
    stale = {name: torch.randn(one.shape) for name, one in policy.initial_state(2).items()}
    states, taken = [stale], [rows["actions"][:, 0]]
    for frames, first in zip(rows["frames"].split(1, dim=1), rows["first"].T, strict=True):
        decision, state = policy.act(Observation(frames), states[-1], first, exploration)
        states.append(state)
        taken.append(decision.actions)

    rows["actions"] = torch.stack(taken[:-1], dim=1)
    rows["actions"][rows["first"]] = 0
    filtered = agent.filter(Windows(**rows, extras={})).states
    for name, wanted in filtered._asdict().items():
        assert_close(torch.stack([state[name] for state in states[1:]], dim=1), wanted)
    if recipe == "dreamerv3":  # what replay keeps is the state that the action was chosen in
        last = ModelState(filtered.h[:, -1], filtered.z[:, -1])
        assert_close(policy.unpacked(decision.extras), last, rtol=0, atol=3e-4)
