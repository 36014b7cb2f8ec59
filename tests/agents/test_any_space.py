"""Every agent trains on every kind of input, and learns from what it acted on."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import rl_cluster
import rl_repr
from conftest import read_metrics
from on_policy import Parts
from pairings import Pairing
from rl_repr import ConfigError
from rl_repr.agents.ppo.networks import ActionModel, Memory
from rl_repr.envs import EnvSpec
from rl_repr.errors import BadData
from rl_repr.experience import MASK
from rl_repr.networks import Gaussian
from rl_repr.networks.normalizer import Normalizer
from spaces import CASES, GRU, LSTM, case

ID = "spaces:Sampled-v0"
FAST = ("dqn, vector, mask", "ppo with an LSTM, codes, MultiDiscrete, mask")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in FAST else pytest.mark.slow) for name in CASES]
)
def test_it_trains_resumes_and_exports_and_placement_changes_nothing(train, name):
    """The environment raises at any masked action, whoever plays it."""
    recipe, settings = CASES[name]
    settings = settings | {"envs_per_group": 1 if "envs" in settings else 4}
    run = train(recipe, env=None, settings=settings, collectors=1, shards=1)
    assert (run.summary["updates"] > 0, run.summary["restarts"]) == (True, 0)
    other = train(recipe, env=None, settings=settings, collectors=2, shards=2)
    assert other.summary["weights_sha256"] == run.summary["weights_sha256"]

    here = {"steps": settings["steps"] * 5 // 4, "inline": True, "threads": 1, "quiet": True}
    longer = [rl_cluster.resume(one.directory, **here).summary for one in (run, other)]
    assert longer[0]["weights_sha256"] == longer[1]["weights_sha256"]
    assert (longer[0]["updates"] > run.summary["updates"], longer[0]["restarts"]) == (True, 0)
    if name not in FAST[:1]:
        inputs = rl_cluster.export(run.directory)["inputs"]
        assert ("action_mask" in inputs) == name.endswith("mask")


@pytest.mark.parametrize(
    "inputs",
    [
        case("ppo", "Vector", "Box", **GRU),
        case("ppo", "Codes", "Multi", "info", **LSTM, **{"agent.sequence_length": 4}),
        case("ppo", "Robot", "Bits", "method"),
    ],
)
def test_ppo_learns_from_the_very_policy_that_acted(train, inputs):
    """A stale memory, mask or normalisation would move the ratio off 1 before any update."""
    recipe, settings = inputs
    sharp = {"agent.learning_rate": 0.001, "log_every": 64, "precision": "fp32"}  # as when acting
    lines = read_metrics(train(recipe, env=None, settings=settings | sharp).directory)[1:-1]
    assert max(line["ppo/initial_kl"] for line in lines) < 1e-9
    assert min(line["ppo/kl"] for line in lines) > 1e-7


def test_a_recurrent_policy_bootstraps_with_the_memory_that_it_goes_on_with():
    parts = Parts(env=ID, settings=LSTM | {"env.kwargs.steps": 99, "agent.scale_rewards": False})
    first, second = parts.play(), parts.play()
    with torch.no_grad():
        found = parts.agent.bootstrap_values(parts.agent.see(first.frames), first)
    assert_close(found, second.extras["value"][:, 0])


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_memory_carries_within_an_episode_and_not_beyond(kind):
    memory, features = Memory(kind, 2, 3), torch.randn(1, 4, 2, requires_grad=True)
    state = torch.ones(1, memory.state_size, requires_grad=True)
    outputs, _ = memory(features, state, tensor([[False, False, True, False]]))
    for step, reached in ((1, [True, True, False, False]), (3, [False, False, True, True])):
        gradients = torch.autograd.grad(
            outputs[0, step].sum(), [features, state], retain_graph=True
        )
        assert gradients[0][0].any(dim=1).tolist() == reached
        assert gradients[1].any() == (step == 1)


def test_a_masked_choice_has_no_probability_and_the_rest_share_all():
    model = ActionModel(EnvSpec((1,), 5, choices=(2, 3)))
    logits = tensor([[1.0, 3, 9, 1, 3]]).log().requires_grad_()
    found = model(logits, tensor([[True, True, False, True, True]]))
    assert_close(found.log_prob(tensor([[1, 1]])).exp(), tensor([3 / 4 * 1 / 4]))
    assert found.mode().tolist() == [[1, 2]]
    assert_close(found.entropy(), tensor([2 * (math.log(4) - 3 / 4 * math.log(3))]))
    found.entropy().backward()
    assert logits.grad.isfinite().all()
    assert logits.grad[0, 2] == 0


def test_a_gaussian_agrees_with_torchs():
    ours = [Gaussian(*torch.randn(2, 4, 3)) for _ in range(2)]
    p, q = (torch.distributions.Normal(one.mean, one.log_std.exp()) for one in ours)
    actions = torch.randn(4, 3)
    assert_close(ours[0].log_prob(actions), p.log_prob(actions).sum(dim=1))
    assert_close(ours[0].entropy(), p.entropy().sum(dim=1))
    assert_close(ours[0].kl(ours[1]), torch.distributions.kl_divergence(p, q).sum(dim=1))


def test_a_q_target_takes_the_best_action_that_the_bootstrap_stack_allows():
    settings = {"env.kwargs.masks": "info", "agent.n_step": 2, "agent.discount": 1}
    run = Pairing("dqn", settings | {"agent.scale_rewards": False}, env=ID)
    run.agent.target.head.forward = lambda x, *_: tensor([1.0, 2, 4]).expand(len(x), 3)[..., None]
    clips = run.clips(range(5))
    acted_under = run.shard.records(range(2, 7))[1][MASK][0]
    assert clips.bootstrap_mask.tolist() == acted_under.tolist()
    targets = run.agent.td_target(replace(clips, rewards=0 * clips.rewards))[:, 0]
    assert targets.tolist() == (acted_under * [1, 2, 4]).max(axis=1).tolist()
    assert len(set(targets.tolist())) > 1


def test_an_agent_that_ignores_a_mask_is_stopped_before_it_acts(train):
    settings = {"agent.type": "own_agents:Counting", "env.kwargs.masks": "info"}
    with pytest.raises(ConfigError, match=r"chose an action that .* had masked"):
        train(env=ID, settings=settings)


def test_objectives_see_the_images_and_leave_the_vector_to_the_agent():
    run = Pairing("psrl", env="CatchByFeel")
    context = run.context(range(4))
    run.agent.objectives.add_to(torch.zeros(4), context)[0].sum().backward()
    reached = {name for name, one in run.agent.named_parameters() if one.grad is not None}
    assert "policy.encoder.fusion.weight" in reached
    assert not [name for name in reached if ".vector." in name]
    assert "policy.head.advantage.vector.0.weight" in run.moved_by_an_update()


def test_running_statistics_are_those_of_all_batches_and_spare_flags():
    batches = [tensor([[1.0, 7, 1], [3, 7, 0]]), tensor([[5.0, 7, 0], [7, 7, 0], [9, 7, 0]])]
    normalizer = Normalizer(3, flags=(2,))
    for batch in batches:
        normalizer.measure(batch)
    assert_close(normalizer(tensor([9.0, 7, 1])), tensor([4 / math.sqrt(8), 0, 1]))
    assert normalizer(tensor([1e6, 8, 0])).tolist() == [10, 10, 0]


@pytest.fixture(scope="module")
def masked_run(train):
    recipe, settings = case("ppo", "Vector", masks="method")
    return train(recipe, env=None, settings=settings).directory


def test_the_statistics_are_saved_with_the_policy(masked_run):
    normalizer = rl_repr.load_policy(masked_run)._run.policy.normalizer
    assert_close(normalizer.variance.sqrt(), torch.full((3,), 1000 / 3**0.5), rtol=0.1, atol=0)


@pytest.mark.parametrize(
    ("observation", "info", "cause"),
    [
        ([0, 0, 1001], {"action_mask": [1, 1, 1]}, "holds 1001, which is outside Box"),
        ([0, 0], {"action_mask": [1, 1, 1]}, "not 3 finite numbers"),
        ([0, 0, np.nan], {"action_mask": [1, 1, 1]}, "not 3 finite numbers"),
        ([0, 0, 0], {}, "act needs the mask"),
    ],
)
def test_a_policy_refuses_what_its_environment_could_not_show(masked_run, observation, info, cause):
    with pytest.raises(BadData, match=cause):
        rl_repr.load_policy(masked_run).act(observation, info)


def test_a_loaded_policy_obeys_masks_and_can_be_lenient_about_bounds(masked_run):
    policy = rl_repr.load_policy(masked_run, check_bounds=False)
    assert {policy.act([0, 0, 5000], {"action_mask": [0, 0, 1]}) for _ in range(20)} == {1}


def test_a_policy_refuses_an_image_in_other_units(train):
    policy = rl_repr.load_policy(train(steps=8).directory)
    observation, _ = policy.make_env().reset(seed=0)
    with pytest.raises(BadData, match="outside Box"):
        policy.act(observation / 255)
