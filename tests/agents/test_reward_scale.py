"""Outside the benchmarks an agent maximises what is paid, at any scale."""

from dataclasses import replace

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

import choices
from conftest import every_recipe
from on_policy import NO_RANDOM_PHASE, Parts
from pairings import Pairing
from rl_repr.agents import Observation
from rl_repr.agents.rainbow.losses import project_distribution
from rl_repr.agents.reward_scale import RewardScale

IN_THE_ENVIRONMENTS_UNITS = {"unit": 1, "reach": 1, "mean_square": 2}  # and to which power


def test_the_unit_is_the_root_mean_square_of_what_is_not_zero():
    scale = RewardScale(measured=True)
    scale.measure(torch.zeros(5))
    assert (scale.unit.item(), scale.divisor.item()) == (0, 1)
    scale.measure(tensor([0.0, -1, 0, 0]))
    assert (scale.unit.item(), scale.divisor.item()) == (1, 1)
    scale.measure(tensor([7.0, 0]))
    scale.measure(torch.zeros(5))
    assert scale.unit.item() == 5  # √((1 + 49) / 2)


@pytest.mark.parametrize("reward", [1e-30, 1e30])
def test_a_reward_whose_square_no_float_holds_is_measured(reward):
    scale = RewardScale(measured=True)
    scale.measure(tensor([reward]))
    assert scale.unit.equal(tensor([reward]))


def test_outputs_mean_in_a_new_unit_what_they_meant_in_the_old():
    scale, layer, features = RewardScale(measured=True), nn.Linear(3, 1), torch.randn(4, 3)
    scale.measure(tensor([1.0]), [layer])
    before = layer(features)
    scale.measure(tensor([7.0]), [layer])
    assert before.all()
    assert_close(5 * layer(features), before)


def test_uneven_atoms_share_each_value_so_as_to_keep_its_mean():
    projected = project_distribution(
        probabilities=tensor([[0.5, 0, 0, 0.5]]),
        returns=tensor([1.0]),
        factors=tensor([0.5]),
        support=tensor([-3.0, 0, 1, 4]),  # the two ends move to −0.5 and 3
        onto=tensor([-1.0, 0, 1, 9]),
    )
    assert_close(projected, tensor([[0.25, 0.25, 0.375, 0.125]]))


def trained_state(recipe, env):
    settings = {"agent.target_period": 2} if recipe == "der" else {}
    run = Pairing(recipe, settings | (NO_RANDOM_PHASE if recipe == "tempal" else {}), env=env)
    values = [run.update().get("q_value") for _ in range(3)]
    return run.agent.state_dict(), values[-1]


@pytest.mark.parametrize(
    ("recipe", "kind"), [pair for pair in every_recipe("gamble", "reach") if pair[0] != "sac-state"]
)
def test_rewards_times_a_power_of_two_give_the_very_same_networks(recipe, kind):
    envs = [
        choices.reach(scale) if kind == "reach" else choices.gamble(scale, length=5, cut=True)
        for scale in (2**-7, 2**3)
    ]
    (small, small_value), (large, large_value) = (trained_state(recipe, env) for env in envs)
    assert any(name.endswith("scale.unit") and unit > 1 for name, unit in large.items())
    for name, array in small.items():
        power = IN_THE_ENVIRONMENTS_UNITS.get(name.rpartition(".")[2], 0)
        assert large[name].equal(array * 1024**power), name
    assert large_value is None or large_value == 1024 * small_value != 0


def learn_from(run, rewards, *, ends):
    """One update on clips of three steps that each pay `rewards`; returns those clips."""
    clips = run.clips(range(8))
    terminal = torch.zeros_like(clips.terminal)
    terminal[:, -1] = ends
    paid = tensor(rewards).float().expand(8, 3)
    clips = replace(clips, rewards=paid, terminal=terminal, valid=torch.ones_like(clips.valid))
    run.agent.update(clips, torch.ones(8))
    return clips


def atoms(policy):
    return policy.support * policy.scale.divisor


@pytest.mark.parametrize("reward", [0.01, -1000])
@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_the_atoms_reach_a_reward_that_never_ends_and_no_further(reward, discount):
    run = Pairing("spr", {"agent.discount": discount, "objectives.spr": None})
    for _ in range(3):  # each bootstraps from the one before
        learn_from(run, [reward] * 3, ends=False)
    value = abs(reward) / (1 - discount)
    assert atoms(run.agent.policy)[[0, -1]].tolist() == pytest.approx([-value, value], rel=1e-3)


@pytest.mark.parametrize(("ends", "least"), [(True, 24), (False, 5)])
def test_a_sparse_tasks_values_lie_on_many_atoms(ends, least):
    run = Pairing("der")
    learn_from(run, [0, 0, 300], ends=ends)
    support = atoms(run.agent.policy)
    assert ((support > 1) & (support < 300)).sum() >= least  # the papers' ±10 would have 2


@pytest.mark.parametrize("dueling", [True, False])
@pytest.mark.parametrize("loss", ["c51", "huber"])
def test_a_late_large_reward_is_not_clipped_and_the_target_network_keeps_its_meaning(dueling, loss):
    settings = {"loss": loss, "dueling": dueling, "target_period": 2, "discount": 0.5}
    run = Pairing("otrainbow", {"agent": settings})
    agent, policy = run.agent, run.agent.policy

    def target_value(clips):
        target = agent.td_target(clips)
        return (target @ policy.support if loss == "c51" else target[:, 0]) * policy.scale.unit

    learn_from(run, [0, 0, 0], ends=False)
    usual = learn_from(run, [1, 0, 0], ends=False)
    with torch.no_grad():  # the target network now says about 1, for every action
        for stream in filter(None, (agent.target.head.value, agent.target.head.advantage)):
            stream.output.weight.zero_()
            stream.output.bias.fill_(loss == "huber")
            stream.output.bias.view(-1, policy.head.atoms)[:, -1] += 50 * (loss == "c51")
    before = target_value(usual)
    rare = learn_from(run, [1000, 0, 0], ends=True)

    assert_close(before, torch.full((8,), 1 + 0.125 * (8 / 7 if loss == "c51" else 1)))
    assert_close(target_value(usual), before, rtol=1e-3, atol=0)
    assert_close(target_value(rare), torch.full((8,), 1000.0))


def test_a_large_error_weighs_in_full_so_that_a_rare_prize_counts_for_its_mean():
    losses, _ = Pairing("drq").agent.td_loss(tensor([[0.0]]), tensor([[10.0]]))
    assert losses.item() == 50


@pytest.mark.parametrize(
    ("settings", "ends"),
    [
        ({"agent.value_min": 0}, [0, 40]),
        ({"agent.value_min": 50}, [50, 100]),
        ({"agent.value_max": 7}, [-40, 7]),
        ({"agent.value_min": -2, "agent.value_max": 7}, [-2, 7]),
        ({"agent.reward_clip": 3}, [-3, 3]),
    ],
)
def test_a_clip_or_an_end_that_is_set_is_in_the_environments_units(settings, ends):
    run = Pairing("der", settings)
    learn_from(run, [40, 0, 0], ends=True)
    assert atoms(run.agent.policy)[[0, -1]].tolist() == pytest.approx(ends, abs=1e-3)


@pytest.mark.parametrize("recipe", ["der", "curl", "rainbow", "otrainbow", "drq", "spr", "psrl"])
def test_the_warm_up_tries_every_action_so_that_its_pay_is_known(recipe):
    run = Pairing(recipe, {"agent.noisy_sigma": 0}, env=choices.gamble(), steps=40)
    assert 10 < run.clips(range(36)).actions[:, 0].sum() < 26


def test_exported_values_are_in_the_environments_units():
    run = Pairing("der")
    learn_from(run, [40, 0, 0], ends=True)
    policy = run.agent.policy
    policy.head.value.output.bias.data[-1] = 100  # all the mass is on the highest atom
    decision, _ = policy.act(Observation(run.clips([0]).bootstrap), {}, tensor([True]), None)
    assert_close(decision.extras["q_values"], torch.full((1, 3), 40.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "scale", "steps"), [("der", 0.01, 1400), ("drq", 1000, 1400), ("ppo", 1000, 10_000)]
)
def test_ten_half_the_time_is_preferred_to_a_sure_one(train, recipe, scale, steps):
    # At this seed, DER's noise alone never tries the second action.
    experiment = {"env": choices.gamble(scale), "preset": "cpu", "steps": steps, "seed": 2}
    settings = {"env.frame_size": 25 if recipe == "der" else 36}
    run = train(recipe, **experiment, eval_episodes=400, settings=settings)
    assert run.summary["score"]["mean"] / scale > 4  # of 5; the sure action gets 1


def test_ppos_returns_hold_when_the_unit_has_moved_since_the_rollout_was_played():
    parts = Parts(env=choices.gamble(length=50))
    list(parts.agent.learn(parts.play()))
    agent, rollout = parts.agent, parts.play()

    def returns():
        return agent.prepare(agent.see(rollout.frames), rollout)[0].returns * scale.unit

    scale = agent.policy.scale
    before, unit = returns(), scale.unit.item()
    scale.measure(tensor([1e4]), agent.policy.value_layers())
    assert scale.unit > 10 * unit
    assert_close(returns(), before)
