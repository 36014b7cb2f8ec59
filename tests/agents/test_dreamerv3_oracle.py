"""DreamerV3, against a float64 oracle that shares no code with it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import dreamerv3_oracle as oracle
from rl_repr.agents.registry import build_agent
from rl_repr.compute.optimizers import LaProp
from rl_repr.envs import EnvSpec
from rl_repr.experience import Windows
from rl_repr.networks.chance import Chance
from rl_repr.networks.two_hot import TwoHot
from rl_repr.recipes.resolution import resolve
from world_model_oracle import Noise, assert_near, make_rows, read, read_gradients

IMAGE, ACTIONS, RECURRENT, LATENTS, CLASSES = (3, 32, 32), 3, 16, 3, 4
SMALL = {"agent.recurrent_size": RECURRENT, "agent.latents": LATENTS, "agent.classes": CLASSES}
SMALL |= {"agent.hidden_size": 10, "agent.warmup_updates": 0}
# Two batches. F is a first frame, T a terminal one and L a time limit's.
MARKS = [["..TF..", "F..LF.", ".....T"], [".LF.TF", "......", "F.TF.L"]]


def make_agent(spec, settings, device="cpu"):
    given = {"env.id": "walker-walk", "precision": "fp32"}
    if len(spec.frame_shape) == 1:
        given["env.observation"] = "state"
    if spec.vector_size:
        given |= {"env.id": "spaces:Sampled-v0", "env.kwargs": {"sees": "Robot", "does": "Box"}}
        given["agent.scale_rewards"] = False
    run = resolve("dreamerv3", settings=given | settings)
    torch.manual_seed(0)
    with torch.device(device):
        return build_agent(run, spec, torch.device(device))


@torch.no_grad()
def unsettle(agent, spread):
    """No weight stays 0 or 1, or equal to its slow copy. `spread` moves the KL across its floor."""
    for weight in agent.parameters():
        weight += 0.15 * torch.randn(weight.shape)
    for network, middle in (
        (agent.reward_head, 130),
        (agent.critic, 140),
        (agent.slow_critic, 135),
    ):
        network[-1].weight *= 4
        # The far bins reach 5e8, so they must be unlikely, but not so that squares underflow.
        network[-1].bias -= (0.7 * (torch.arange(255) - middle).abs()).clamp(max=32)
    agent.policy.rssm.posterior[-1].weight *= spread
    agent.continue_head[-1].bias += 2  # so that late steps still have a weight


@pytest.mark.parametrize(
    ("spec", "span", "spread"),
    [
        pytest.param(EnvSpec(IMAGE, ACTIONS), 0, 2.2, id="discrete"),
        pytest.param(EnvSpec(IMAGE, ACTIONS, continuous=True, vector_size=5), 3, 1, id="vector"),
        pytest.param(EnvSpec((5,), ACTIONS), 3, 1, id="states"),
    ],
)
def test_two_updates_match_the_oracle(monkeypatch, spec, span, spread):
    pixels = {"env.frame_size": 32, "encoder.depth": 4} if spec.frame_shape == IMAGE else {}
    agent = make_agent(spec, SMALL | pixels)
    unsettle(agent, spread)
    agent.return_range.span.fill_(span)
    state, noise = oracle.start(read(agent), low=1, high=1 + span), Noise(monkeypatch, Chance)

    for marks in MARKS:
        rows = make_rows(marks, spec.frame_shape, ACTIONS, continuous=spec.continuous)
        if spec.vector_size:
            rows["vectors"] = 5 * torch.randn(*rows["first"].shape, spec.vector_size)
        h, z = torch.randn(3, RECURRENT).tanh().half(), torch.randint(CLASSES, (3, LATENTS))
        metrics, revised = agent.update(Windows(**rows, extras={"h": h, "z": z.byte()}))
        stored = h.double(), F.one_hot(z, CLASSES).double()
        losses, wanted, met = oracle.update(state, rows, stored, noise)

        assert not noise.left
        assert met["kl"].min() < 1 < met["kl"].max()
        assert not spec.continuous or met["actions"].abs().max() > 1
        low, high = met["range"]
        assert (high - low > 1) == bool(span)
        assert agent.return_range.span.item() == pytest.approx(high - low, rel=1e-5)
        found = {name[5:]: x.item() for name, x in metrics.items() if name.startswith("loss/")}
        assert found == pytest.approx(losses, rel=2e-5, abs=1e-5)
        gradients = read_gradients(agent)
        assert_near(gradients, wanted, 1e-4)
        assert_close(revised["h"].double(), met["h"], rtol=0, atol=3e-4)
        assert_close(F.one_hot(revised["z"].long(), CLASSES).flatten(2).double(), met["z"])

        # From the agent's own gradients, only the weights' rounding is left.
        state = oracle.step(state, gradients, warmup=0) | {"range": met["range"]}
        assert_close(oracle.start(read(agent))["weights"], state["weights"], rtol=5e-7, atol=1e-8)


def test_the_actor_is_paid_for_entropy_where_there_is_no_advantage(monkeypatch):
    # At the start every reward and value is 0, so this small term is the actor's whole loss.
    agent = make_agent(EnvSpec((5,), ACTIONS, continuous=True), SMALL)
    state, noise = oracle.start(read(agent)), Noise(monkeypatch, Chance)
    monkeypatch.setattr(oracle, "prediction", lambda logits: 0 * logits[..., 0].detach())
    rows, z = make_rows(MARKS[0], (5,), ACTIONS), torch.zeros(3, LATENTS, dtype=torch.long)
    h = torch.zeros(3, RECURRENT)
    metrics, _ = agent.update(Windows(**rows, extras={"h": h.half(), "z": z.byte()}))
    losses, wanted, _ = oracle.update(
        state, rows, (h.double(), F.one_hot(z, CLASSES).double()), noise
    )

    assert metrics["imagination/return"] == 0
    assert metrics["loss/actor"].item() == pytest.approx(losses["actor"], rel=1e-5)
    pair = read_gradients(agent), wanted
    assert_near(*({name: x for name, x in one.items() if "actor" in name} for one in pair), 1e-4)


def test_the_weights_start_as_published():
    settings = {"env.frame_size": 32, "agent.size": "1M"}
    weights = oracle.start(read(make_agent(EnvSpec(IMAGE, 18), settings)))["weights"]
    scales = {"policy.actor.6": 0.01, "reward_head.2": 0, "critic.6": 0}
    for name, value in weights.items():
        layer, kind = name.rsplit(".", 1)
        if layer.startswith("slow_"):
            assert value.equal(weights[name.removeprefix("slow_")])
        elif kind == "bias" or value.ndim == 1:
            assert (value == (kind == "weight")).all(), name
        else:
            fan_in = value[..., 0].numel() if value.ndim == 3 else value[0].numel()
            std, error = scales.get(layer, 1) / fan_in**0.5, 3 / value.numel() ** 0.5
            assert value.std().item() == pytest.approx(std, rel=error), name
            assert value.abs().max() <= 2.0001 * 1.1368 * std, name


@pytest.mark.parametrize(
    ("millions", "widths"),
    [
        (1, (512, 64, 4, 4)),
        (12, (2048, 256, 16, 16)),
        (25, (3072, 384, 24, 24)),
        (50, (4096, 512, 32, 32)),
        (200, (8192, 1024, 64, 64)),
    ],
)
def test_the_published_sizes_have_their_numbers_of_weights(millions, widths):
    agent = make_agent(EnvSpec((3, 64, 64), 6), {"agent.size": f"{millions}M"}, "meta")
    count = sum(one.numel() for one in agent.optimizer.param_groups[0]["params"])
    assert count == oracle.weight_count(*widths, actions=6)
    assert 0.65 < count / millions / 1e6 < 1  # the names are rounded up


@pytest.mark.parametrize("warmup", [0, 3])
def test_laprop_matches_the_oracle(warmup):
    torch.manual_seed(0)
    # The limits on their gradients' norms are about 1, 1, and 0.3 times the floor of 0.001.
    weights = {"calm": torch.randn(3, 4), "wild": torch.randn(3, 4), "zero": torch.zeros(5)}
    state = oracle.start({name: one.double() for name, one in weights.items()})
    weights = {name: nn.Parameter(one) for name, one in weights.items()}
    optimizer = LaProp(weights.values(), learning_rate=0.01, warmup=warmup)
    for scale in (1, 0.01, 5, 0.1, 2, 1):
        sizes = {"calm": 0.01, "wild": 1, "zero": 0.002}
        for name, weight in weights.items():
            weight.grad = scale * sizes[name] * torch.randn(weight.shape)
        gradients = {name: weight.grad.double() for name, weight in weights.items()}
        optimizer.step()
        state = oracle.step(state, gradients, rate=0.01, warmup=warmup)
        found = {name: weight.detach().double() for name, weight in weights.items()}
        assert_close(found, state["weights"], rtol=0, atol=1e-6)


def test_two_hot_matches_the_oracle_at_every_scale():
    torch.manual_seed(0)
    two_hot, sizes = TwoHot(), 10 ** torch.linspace(-4, 10, 60)  # the last bin is 4.9e8
    targets = torch.cat([sizes, -sizes, two_hot.bins])
    logits = torch.randn(len(targets), 255)
    found = two_hot.loss(logits.log_softmax(-1), targets)
    assert_close(found.double(), oracle.cross_entropy(logits.double(), targets), rtol=1e-5, atol=0)

    # A prediction with all its mass on a target's two bins is that target.
    within = targets[targets.abs() < 4e8]
    assert_close(two_hot.mean(oracle.two_hot(within).log().float()), within, rtol=1e-5, atol=1e-7)
