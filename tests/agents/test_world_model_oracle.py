"""PlaNet and Dreamer, against a float64 oracle that shares no code with them."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

import world_model_oracle as oracle
from rl_repr.agents.policy import Exploration
from rl_repr.agents.registry import build_agent
from rl_repr.agents.world_models.rssm import ModelState
from rl_repr.compute.acceleration import marked
from rl_repr.envs import EnvSpec
from rl_repr.experience import Windows
from rl_repr.networks.chance import Chance
from rl_repr.recipes.resolution import resolve

SHAPE, ACTIONS = (3, 64, 64), 2
SMALL = {"encoder.depth": 2, "agent.recurrent_size": 12, "agent.hidden_size": 10}
SMALL |= {"agent.latents": 4}
# Two batches. F is a first frame, T a terminal one and L a time limit's.
WITHIN_EPISODES = [["F...", "....", "...L"], ["....", "F...", "...."]]
WITH_ENDS = [["F.TF", "....", "FLF."], ["...T", "FTF.", "...L"]]


def make_agent(recipe, settings=None):
    given = {"env.id": "walker-walk", "precision": "fp32"} | (settings or {})
    torch.manual_seed(0)
    spec = EnvSpec(SHAPE, ACTIONS, continuous=True)
    return build_agent(resolve(recipe, settings=given), spec, torch.device("cpu"))


@torch.no_grad()
def unsettle(agent, spread):
    """No bias stays 0. The posterior strays from the prior in proportion to `spread`."""
    for weight in agent.parameters():
        weight += 0.1 * torch.randn(weight.shape)
    agent.policy.rssm.posterior[-1].weight *= spread


@pytest.mark.parametrize(
    ("recipe", "ends", "spread", "kl_counts"),
    [
        ("planet", False, 4, True),
        ("planet", True, 3, True),
        ("dreamer", False, 2.5, True),
        ("dreamer", True, 3.5, False),
    ],
)
def test_two_updates_match_the_oracle(monkeypatch, recipe, ends, spread, kl_counts):
    agent = make_agent(recipe, SMALL | ({"agent.predicts_ends": True} if ends else {}))
    unsettle(agent, spread)
    if clips_all := recipe == "dreamer" and not ends:
        agent.critic[-1].weight.data *= 10_000
    state, noise = oracle.start(oracle.read(agent)), oracle.Noise(monkeypatch, Chance)

    for marks in WITH_ENDS if ends else WITHIN_EPISODES:
        rows = oracle.make_rows(marks, SHAPE, ACTIONS)
        metrics, _ = agent.update(Windows(**rows, extras={}))
        losses, wanted, norms, kl = oracle.update(recipe, state, rows, noise)

        assert not noise.left
        assert kl.min() < 3 < kl.max()  # so that the two floors differ
        assert not clips_all or min(norms.values()) > 100
        found = {name[5:]: x.item() for name, x in metrics.items() if name.startswith("loss/")}
        assert found == pytest.approx(losses, rel=2e-5, abs=1e-6)
        assert metrics["gradient_norm"].item() == pytest.approx(norms["total"], rel=1e-4)
        gradients = oracle.read_gradients(agent)
        # Only the KL trains the prior.
        idle = [] if kl_counts else [name for name in wanted if ".prior." in name]
        assert not any(gradients[name].any() or wanted[name].any() for name in idle)
        pair = (
            {name: x for name, x in one.items() if name not in idle} for one in (gradients, wanted)
        )
        oracle.assert_near(*pair, 1e-3)

        # From the agent's own gradients, only the weights' rounding is left.
        state = oracle.step(recipe, state, gradients)
        assert_close(oracle.read(agent), state["weights"], rtol=5e-7, atol=1e-8)


def as_one_node(method):
    """As `torch.compile` leaves it: a backward pass from any output frees the graph of them all."""

    def joined(*arguments, **keywords):
        outputs = method(*arguments, **keywords)
        zero = 0 * sum(one.sum() for one in tree_leaves(outputs))
        return tree_map(lambda one: one + zero if one.requires_grad else one, outputs)

    return joined


def test_dreamers_three_gradients_survive_compilation():
    gradients = []
    for compiles in (False, True):
        agent = make_agent("dreamer", SMALL | {"agent.imagination_steps": 3, "agent.free_nats": 0})
        for owner, name in marked(agent, "compilable") if compiles else []:
            setattr(owner, name, as_one_node(getattr(owner, name)))
        agent.update(Windows(**oracle.make_rows(WITH_ENDS[0], SHAPE, ACTIONS), extras={}))
        gradients.append(oracle.read_gradients(agent))
    oracle.assert_near(*gradients, 1e-3)


@pytest.mark.parametrize(
    ("recipe", "heads"),
    [
        ("planet", {"policy.reward_head": (300, 300, 300, 1)}),
        (
            "dreamer",
            {
                "policy.reward_head": (400, 400, 1),
                "critic": (400, 400, 400, 1),
                "policy.actor": (400, 400, 400, 400, 2 * ACTIONS),
            },
        ),
    ],
)
def test_the_networks_have_the_published_sizes(recipe, heads):
    weights = oracle.read(make_agent(recipe))
    chains = {name: (230, *widths) for name, widths in heads.items()}
    chains |= {"policy.rssm.prior": (200, 200, 60), "policy.rssm.posterior": (1224, 200, 60)}
    chains["policy.rssm.core.inputs"] = (30 + ACTIONS, 200)
    expected = {
        f"{name}.{2 * index}.weight": (widths[index + 1], widths[index])
        for name, widths in chains.items()
        for index in range(len(widths) - 1)
    }
    expected |= {f"policy.rssm.core.cell.weight_{kind}": (600, 200) for kind in ("ih", "hh")}
    expected["decoder.expand.weight"] = (1024, 230)
    down, up = (3, 32, 64, 128, 256), (1024, 128, 64, 32, 3)
    for k, kernel in enumerate((5, 5, 6, 6)):
        expected[f"policy.encoder.convolutions.{2 * k}.weight"] = (down[k + 1], down[k], 4, 4)
        expected[f"decoder.layers.{2 * k}.weight"] = (up[k], up[k + 1], kernel, kernel)
    assert {name: one.shape for name, one in weights.items() if one.ndim > 1} == expected

    for name, one in weights.items():  # Glorot's bound
        bound = (6 / (one[0].numel() + one[:, 0].numel())) ** 0.5 if one.ndim > 1 else 0
        assert one.abs().max().item() == pytest.approx(bound, rel=0.05), name


def test_dreamer_evaluates_with_the_likeliest_of_100_samples(monkeypatch):
    agent = make_agent("dreamer", SMALL)
    with torch.no_grad():  # narrow enough that the likeliest is not merely the furthest out
        agent.policy.actor[-1].bias[ACTIONS:] = -5.5
    state, noise = (
        ModelState(torch.randn(5, 12), torch.randn(5, 4)),
        oracle.Noise(monkeypatch, Chance),
    )
    exploration = Exploration(np.random.default_rng(0), training=False)
    found = agent.policy.decide(state, None, exploration).actions

    normal = oracle.actor(oracle.read(agent), torch.cat(state, 1).double())
    raw = normal.mean + normal.stddev * noise.take("normal", (500, ACTIONS)).view(100, 5, ACTIONS)
    densities = (normal.log_prob(raw) - (1 - raw.tanh() ** 2).log()).sum(2)
    assert_close(found.double(), raw.tanh()[densities.argmax(0), range(5)], rtol=0, atol=1e-5)
    assert not noise.left
    assert (densities.argmax(0) != normal.log_prob(raw).sum(2).argmax(0)).any()


def test_dreamer_trains_with_a_sample_plus_noise_after_a_uniform_warm_up(monkeypatch):
    agent = make_agent("dreamer", SMALL)
    state, noise = (
        ModelState(torch.randn(9, 12), torch.randn(9, 4)),
        oracle.Noise(monkeypatch, Chance),
    )

    def act(steps):
        exploration = Exploration(np.random.default_rng(0), training=True, steps=steps)
        return agent.policy.decide(state, None, exploration).actions.double()

    assert_close(act(2499), 2 * noise.take("uniform", (9, ACTIONS)) - 1)  # 5,000 frames
    found = act(2500)
    sample = oracle.draw(oracle.actor(oracle.read(agent), torch.cat(state, 1).double()), noise)
    noisy = sample.tanh() + 0.3 * noise.take("normal", (9, ACTIONS))
    assert noisy.abs().max() > 1
    assert_close(found, noisy.clamp(-1, 1), rtol=0, atol=1e-5)
