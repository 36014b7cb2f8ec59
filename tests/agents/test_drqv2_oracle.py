"""Whole updates of DrQ-v2, against a float64 oracle that shares no code with it."""

import pytest
import torch
from torch.testing import assert_close

import drqv2_oracle as oracle
from rl_repr.agents.registry import build_agent
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips
from rl_repr.objectives import host
from rl_repr.recipes.resolution import resolve

SIZE, ACTIONS, SPAN = 24, 3, 3
# For each of two batches: the steps left in a sample's episode, and whether it ends in a terminal.
ENDS = [
    [(SPAN, False), (2, True), (2, False), (SPAN, False)],
    [(1, False), (SPAN, False), (SPAN, True), (1, True)],
]
# One ReLU that rounds the other way moves a small network's gradient by about 1%.
NEAR_TIES = 0.05


def make_agent(size, settings=None):
    given = {"env.id": "cartpole-swingup", "env.frame_size": size, "precision": "fp32"}
    run = resolve("drqv2", settings=given | (settings or {}))
    torch.manual_seed(0)
    return build_agent(run, EnvSpec((3, size, size), ACTIONS, continuous=True), torch.device("cpu"))


def read(agent, *, target=False, part="data"):
    """Weights or gradients, as the oracle names them and lays them out."""
    critic, actor = agent.target_critic if target else agent.critic, agent.policy.actor
    heads = {"critic": critic}
    chains = {"critic.q0": critic.twins[0], "critic.q1": critic.twins[1]}
    if not target:
        heads["actor"] = actor
        chains |= {"actor.policy": actor.layers, "encoder": agent.policy.encoder.convolutions}
    layers = {
        f"{name}.{index}": layer
        for name, chain in chains.items()
        for index, layer in enumerate(list(chain)[::2])
    }
    for name, head in heads.items():
        layers[f"{name}.trunk"], layers[f"{name}.norm"] = head.projection[:2]
    found = {
        f"{name}.{kind}": getattr(weight, part).double()
        for name, layer in layers.items()
        for kind, weight in layer.named_parameters()
    }
    for name in (f"{head}.trunk.weight" for head in heads):
        found[name] = found[name].unflatten(1, (-1, 32)).mT.flatten(1)
    return found


def make_batch(ends):
    """The same samples for the agent and for the oracle. Past an episode's end lies noise."""
    frames = torch.randint(256, (len(ends), 3 + SPAN, 3, SIZE, SIZE), dtype=torch.uint8)
    actions, rewards = 2 * torch.rand(len(ends), SPAN, ACTIONS) - 1, 2 * torch.rand(len(ends), SPAN)
    samples = [
        {
            "stacks": [frames[row, k : k + 3].flatten(0, 1) for k in range(left + 1)],
            "actions": actions[row, :left],
            "rewards": rewards[row, :left].tolist(),
            "terminal": terminal,
        }
        for row, (left, terminal) in enumerate(ends)
    ]
    clips = Clips(
        frames=frames[:, :3],
        bootstrap=torch.stack([one["stacks"][-1] for one in samples]).unflatten(1, (3, 3)),
        actions=actions,
        rewards=rewards,
        terminal=torch.stack([(torch.arange(SPAN) == left - 1) & true for left, true in ends]),
        valid=torch.stack([torch.arange(SPAN) < left for left, _ in ends]),
    )
    return clips, samples


def record(monkeypatch, owner, name):
    """A list that gathers what the function returns."""
    results, function = [], getattr(owner, name)

    def recording(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, recording)
    return results


def test_two_updates_match_the_oracle(monkeypatch):
    agent = make_agent(SIZE, {"agent.hidden_size": 32})
    with torch.no_grad():  # the target then differs from the critic, and no bias is 0
        for weight in agent.parameters():
            weight += torch.randn(weight.shape) * (0.3 * weight.std() if weight.ndim > 1 else 0.1)
        agent.policy.actor.layers[-1].bias += torch.tensor([1.5, -1.5, 0])  # near the bounds
    state = oracle.start(read(agent), read(agent, target=True))
    assert sum(map(torch.numel, [*state["online"].values(), *state["target"].values()])) == sum(
        map(torch.numel, agent.parameters())
    )
    views, normals = record(monkeypatch, host, "augment"), record(monkeypatch, torch, "randn_like")

    for ends, steps in zip(ENDS, (70_000, 150_000), strict=True):
        clips, samples = make_batch(ends)
        agent.follow_schedules(steps=steps, updates=steps // 2)
        _, metrics = agent.update(clips, torch.ones(len(ends)))

        corners = [view.draw.shift.T.tolist() for view in views[-2:]]
        noises, scale = [normal.double() for normal in normals[-2:]], oracle.noise_scale(steps)
        assert corners[0] != corners[1]
        after, losses, wanted = oracle.update(state, samples, corners, noises, scale)
        if steps < 100_000:  # both the clip and the clamp must have had work to do
            assert all(0 < (scale * one.abs() > 0.3).sum() < one.numel() for one in noises)
            assert losses["unclamped"].abs().max() > 1
        assert metrics["loss/total"].item() == pytest.approx(losses["critic"], rel=2e-5)
        assert metrics["loss/actor"].item() == pytest.approx(losses["actor"], abs=5e-5)
        gradients = read(agent, part="grad")
        for name in wanted:
            assert (gradients[name] - wanted[name]).norm() < NEAR_TIES * wanted[name].norm(), name

        # From the agent's own gradients, only the weights' rounding is left.
        exact = oracle.step(state, gradients)
        for role, found in {"online": read(agent), "target": read(agent, target=True)}.items():
            assert_close(found, exact[role], rtol=5e-7, atol=1e-9)
            change, wanted_change = (
                torch.cat([(new[name] - state[role][name]).flatten() for name in found])
                for new in (found, after[role])
            )
            assert (change - wanted_change).abs().sum() < NEAR_TIES * wanted_change.abs().sum()
        state = exact
    assert len(views) == len(normals) == 4


def test_the_networks_have_the_published_sizes():
    agent = make_agent(84)
    shapes = {name: one.shape for name, one in read(agent).items() if one.ndim > 1}
    expected = {f"encoder.{index}": (32, 32 if index else 9, 3, 3) for index in range(4)}
    expected |= {"actor.trunk": (50, 39_200), "critic.trunk": (50, 39_200)}
    ends = {"actor.policy": (50, ACTIONS), "critic.q0": (50 + ACTIONS, 1)}
    for name, (inputs, outputs) in (ends | {"critic.q1": ends["critic.q0"]}).items():
        expected[f"{name}.0"], expected[f"{name}.1"] = (1024, inputs), (1024, 1024)
        expected[f"{name}.2"] = (outputs, 1024)
    assert shapes == {f"{name}.weight": shape for name, shape in expected.items()}
