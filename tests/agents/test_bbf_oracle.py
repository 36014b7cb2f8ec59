"""Whole updates of BBF and SR-SPR, against a float64 oracle that shares no code with them."""

import pytest
import torch
from torch.testing import assert_close

import bbf_oracle as oracle
from rl_repr.agents.registry import build_agent, build_policy
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.objectives import host
from rl_repr.recipes.resolution import resolve

SIZE, ACTIONS, SPAN = 42, 3, 10  # the pools meet sides of 42, 21 and 11
WEIGHTS = torch.tensor([1.0, 0.7, 0.4, 0.9])
# For each of two batches: the steps left in a sample's episode, and whether it ends in a terminal.
ENDS = [
    [(SPAN, False), (3, True), (2, False), (7, True)],
    [(1, True), (SPAN, False), (5, True), (4, False)],
]
# One ReLU or maximum that rounds the other way moves a small network's gradient by about 1%.
NEAR_TIES = 0.05


def make_agent(recipe):
    settings = {"env.id": "Pong", "env.frame_size": SIZE, "precision": "fp32"}
    settings |= {"agent.hidden_size": 32} | ({"encoder.impala_width": 1} if recipe == "bbf" else {})
    torch.manual_seed(0)
    spec = EnvSpec((1, SIZE, SIZE), ACTIONS)
    agent = build_agent(resolve(recipe, settings=settings), spec, torch.device("cpu"))
    with torch.no_grad():  # the target then differs from the online network, and no bias is 0
        for weight in agent.parameters():
            weight += torch.randn(weight.shape) * (0.3 * weight.std() if weight.ndim > 1 else 0.1)
    return agent


def layers_of(network, spr=None):
    """The agent's layers under the oracle's names."""
    convolutions, head = network.encoder.convolutions, network.head
    found = {"projection": head.advantage.hidden, "advantage": head.advantage.output}
    found["value"] = head.value
    if network.run.encoder.convolutions == "impala":
        for stage in range(3):
            found[f"stage{stage}"], _, *blocks = list(convolutions)[4 * stage : 4 * stage + 4]
            for index, block in enumerate(blocks):
                found[f"stage{stage}.block{index}.first"] = block.first
                found[f"stage{stage}.block{index}.second"] = block.second
    else:
        found["conv0"], found["conv1"], found["conv2"] = *convolutions.strided, convolutions.last
    if spr is not None:
        found["transition0"], found["transition1"] = spr.transition.layers[::3]
        found["predictor"] = spr.predictor
    return found


def read(network, spr=None, part="data"):
    """Weights or gradients, as the oracle lays them out."""
    found = {
        f"{name}.{kind}": getattr(weight, part).double()
        for name, layer in layers_of(network, spr).items()
        for kind, weight in layer.named_parameters()
    }
    by_cell = found["projection.weight"].unflatten(1, (-1, network.encoder.latent_shape[0]))
    return found | {"projection.weight": by_cell.mT.flatten(1)}


def make_batch(ends, n):
    """The same samples for the agent and for the oracle. Past an episode's end lies noise."""
    frames = torch.randint(256, (len(ends), 4 + SPAN, 1, SIZE, SIZE), dtype=torch.uint8)
    actions, rewards = torch.randint(ACTIONS, (len(ends), SPAN)), 1.5 * torch.randn(len(ends), SPAN)
    samples = [
        {
            "stacks": [frames[row, k : k + 4, 0] for k in range(left + 1)],
            "actions": actions[row, :left].tolist(),
            "rewards": rewards[row, :left].tolist(),
            "terminal": terminal,
        }
        for row, (left, terminal) in enumerate(ends)
    ]
    bootstrap = [one["stacks"][min(n, len(one["rewards"]))] for one in samples]
    clips = Clips(
        frames=frames[:, : 4 + oracle.JUMPS],
        bootstrap=torch.stack(bootstrap).unsqueeze(2),
        actions=actions,
        rewards=rewards,
        terminal=torch.stack([(torch.arange(SPAN) == left - 1) & true for left, true in ends]),
        valid=torch.stack([torch.arange(SPAN) < left for left, _ in ends]),
    )
    return clips, samples


@pytest.fixture
def draws(monkeypatch):
    """For each augmentation that the agent makes, every sample's (top, left, gain)."""
    made, augment = [], host.augment

    def recording(*arguments):
        result = augment(*arguments)
        columns = *result.draw.shift.tolist(), result.draw.gain.flatten().tolist()
        made.append(list(zip(*columns, strict=True)))
        return result

    monkeypatch.setattr(host, "augment", recording)
    return made


def assert_near(found, wanted, name):
    assert (found - wanted).norm() < NEAR_TIES * wanted.norm(), name


@pytest.mark.parametrize(
    ("recipe", "encoder", "decay", "schedule"),
    [
        ("bbf", oracle.impala, 0.1, oracle.annealed),
        ("sr-spr", oracle.nature, 0, lambda _: (10, 0.99)),
    ],
    ids=["bbf", "sr-spr"],
)
def test_two_updates_match_the_oracle(recipe, encoder, decay, schedule, draws):
    agent = make_agent(recipe)
    (online, target), spr = agent.networks, agent.objectives["spr"]
    assert agent.policy is target
    assert sum(map(torch.numel, read(online, spr).values())) == sum(
        weight.numel() for weight in agent.parameters() if weight.requires_grad
    )
    # Nothing reads a target's transition or predictor, so the agent keeps none.
    state = oracle.start(read(online, spr), read(target, spr))

    for ends, since_reset in zip(ENDS, (5000, 12_000), strict=True):
        n, discount = schedule(since_reset)
        clips, samples = make_batch(ends, n)
        agent.follow_schedules(steps=30_000, updates=36_000 + since_reset, reset_at=36_000)
        draws.clear()
        priorities, metrics = agent.update(clips, WEIGHTS)

        current, bootstrap, *future = draws
        assert len(set(map(tuple, draws))) == 7
        by_sample = zip(current, *future, bootstrap, strict=True)
        after, losses, wanted = oracle.update(
            state, samples, WEIGHTS, by_sample, encoder=encoder, n=n, discount=discount, decay=decay
        )
        assert priorities.tolist() == pytest.approx(losses["c51"].tolist(), rel=2e-5)
        assert metrics["loss/spr"].item() == pytest.approx(losses["spr"].mean().item(), rel=2e-5)
        assert metrics["loss/total"].item() == pytest.approx(losses["total"], rel=2e-5)
        gradients = read(online, spr, "grad")
        for name in wanted:
            assert_near(gradients[name], wanted[name], name)

        # From the agent's own gradients, only the weights' rounding is left. Decay shows here.
        exact = oracle.step(state, gradients, decay)
        for role, found in {"online": read(online, spr), "target": read(target)}.items():
            assert_close(found, {name: exact[role][name] for name in found}, rtol=5e-7, atol=1e-9)
            change, wanted_change = (
                torch.cat([(new[name] - state[role][name]).flatten() for name in found])
                for new in (found, after[role])
            )
            assert (change - wanted_change).abs().sum() < NEAR_TIES * wanted_change.abs().sum()
        state = exact


def test_the_oracle_anneals_as_the_paper_says():
    for updates, expected in {0: (10, 0.97), 5000: (5, 0.9905), 10_000: (3, 0.997)}.items():
        assert oracle.annealed(updates) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(
    ("recipe", "depth", "hidden", "parameters"),
    [("bbf", 128, 2048, 1_552_192), ("sr-spr", 64, 512, 77_984)],
)
def test_the_networks_have_the_published_sizes(recipe, depth, hidden, parameters):
    run = resolve(recipe, settings={"env.id": "Pong"})
    policy = build_policy(run, EnvSpec((1, 84, 84), 6))
    assert policy.encoder.latent_shape == (depth, 11, 11)
    assert sum(map(torch.numel, policy.encoder.parameters())) == parameters
    shapes = sorted(one.shape for one in policy.head.parameters() if one.ndim == 2)
    assert shapes == [(51, hidden), (51 * 6, hidden), (hidden, depth * 11 * 11)]
