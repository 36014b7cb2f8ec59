import json
import math

import pytest
import torch
from torch.testing import assert_close

from conftest import read_metrics
from on_policy import NO_RANDOM_PHASE, Parts
from rl_cluster.driver.schedule import Position, pretraining_slices, rounds
from rl_repr.agents.registry import build_policy
from rl_repr.compute.hardware import has_bf16
from rl_repr.compute.weights import snapshot
from rl_repr.envs import EnvSpec
from rl_repr.networks.augment import random_shift
from rl_repr.objectives.alignment import alignment_loss
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.checkpoint import load_newest

SMALL = {"env.frame_size": 36}


def paper_policy(**settings):
    config = resolve("tempal", settings={"env.id": "Breakout", "tempal": settings})
    return build_policy(config, EnvSpec((1, 84, 84), actions=4))


def shapes(module):
    return [tuple(p.shape) for name, p in module.named_parameters() if name.endswith("weight")]


def changed(before, after):
    """The policy's parts that differ between two snapshots."""
    return {name.split(".")[0] for name in before if (before[name] != after[name]).any()}


def test_the_loss_matches_hand_worked_values():
    east, north, west, slant = [1.0, 0], [0, 1.0], [-1.0, 0], [0.6, 0.8]
    losses, found = alignment_loss(torch.tensor([[east, slant], [north, west]]), temperature=0.5)

    def surprise(partner, *negatives):
        return math.log(sum(math.exp(2 * dot) for dot in (partner, *negatives))) - 2 * partner

    first = surprise(0.6, 0, -1) + surprise(0.6, 0.8, -0.6)
    second = surprise(0, 0, 0.8) + surprise(0, -1, -0.6)
    assert losses.tolist() == pytest.approx([first, second])
    assert found.tolist() == [[True, False], [False, True]]


def test_the_networks_have_the_papers_sizes():
    policy = paper_policy()
    assert shapes(policy.embedder) == [(32, 1, 8, 8), (64, 32, 4, 4), (32, 64, 3, 3), (32, 1568)]
    assert shapes(policy.head) == [(512, 3136), (4, 512), (1, 512)]
    assert shapes(policy.history.policy) == [(4, 16, 1), (128, 128), (4, 128)]
    assert shapes(policy.history.value) == [(4, 16, 1), (128, 128), (1, 128)]
    assert sum(p.numel() for p in policy.history.policy[0].parameters()) == 68
    assert_close(policy.embedder(torch.rand(3, 1, 84, 84)).norm(dim=1), torch.ones(3))


def test_the_ablations_change_the_networks():
    history, instant = paper_policy(branches="history"), paper_policy(branches="instant")
    assert (history.encoder, history.head, instant.embedder, instant.history) == (None,) * 4
    assert shapes(history.history.policy) == [(4, 16, 1), (512, 128), (4, 512)]
    sized = paper_policy(history_length=8, embedding_size=10)
    assert shapes(sized.history.policy) == [(4, 8, 1), (128, 40), (4, 128)]


def test_the_instant_branch_alone_is_plain_ppo(train):
    instant = train("tempal", steps=192, settings=SMALL | {"tempal.branches": "instant"})
    plain = train("ppo", steps=192, settings=SMALL)
    assert instant.summary["weights_sha256"] == plain.summary["weights_sha256"]


def test_the_ensemble_averages_logits_and_values():
    policy = paper_policy()
    policy.head.forward = lambda _: (torch.tensor([[4.0, 0]]), torch.tensor([1.0]))
    policy.history.forward = lambda _: (torch.tensor([[0, 2.0]]), torch.tensor([5.0]))
    distribution, values = policy(None, None)
    assert distribution.log_probabilities.exp()[0].tolist() == pytest.approx([0.7310586, 0.2689414])
    assert values.tolist() == [3]


def test_each_frame_of_a_pair_gets_its_own_shift_which_wraps_around():
    frames = torch.zeros(2000, 1, 1, 12, 12, dtype=torch.uint8)
    frames[..., 0, 0] = 1
    lit = random_shift(frames, 4, "circular").nonzero()
    assert len(lit) == 2000
    assert set(map(tuple, lit[:, 3:].tolist())) == {
        (y % 12, x % 12) for y in range(-4, 5) for x in range(-4, 5)
    }

    parts, seen = Parts("tempal"), []
    parts.agent.policy.embedder.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    same = torch.randint(256, (1, 1, 1, 36, 36), dtype=torch.uint8).expand(32, 2, -1, -1, -1)
    parts.agent.align(same)
    assert (seen[0][::2] != seen[0][1::2]).flatten(1).any(dim=1).sum() > 28


def test_ppo_never_trains_the_encoder_and_alignment_trains_nothing_else():
    parts = Parts("tempal", settings=NO_RANDOM_PHASE)
    rollout, first = parts.play(), snapshot(parts.agent.policy)
    parts.align()
    second = snapshot(parts.agent.policy)
    list(parts.agent.learn(rollout))
    assert changed(first, second) == {"embedder"}
    assert changed(second, snapshot(parts.agent.policy)) == {"encoder", "head", "history"}


@pytest.mark.parametrize("env", ["Catch", "Recall"])
def test_cached_histories_equal_recomputed_ones_across_resets_and_encoder_updates(env):
    settings = NO_RANDOM_PHASE | {"tempal.learning_rate": 1e-2, "steps_per_round": 14}
    parts, used = Parts("tempal", env, settings), []
    acting = parts.collector._policy.history
    acting.register_forward_pre_hook(lambda _, inputs: used.append(inputs[0].clone()))
    for round_ in range(5):
        used.clear()
        rollout = parts.play()
        assert rollout.terminal.any()
        with torch.no_grad():
            frames = rollout.frames[rollout.histories].flatten(0, 2) / 255
            slowly = parts.agent.policy.embedder(frames).view(2, 14, 16, 32)
        assert_close(torch.stack(used, dim=1), slowly)
        assert_close(parts.agent.see(rollout.frames).embeddings[rollout.histories], slowly)

        if round_ % 2:
            parts.align()
            moved = parts.agent.see(rollout.frames).embeddings[rollout.histories]
            assert not moved.allclose(slowly, atol=1e-2)


def test_each_frame_is_embedded_once_for_each_version_of_the_encoder():
    parts = Parts("tempal", "scripted:Long-v0", NO_RANDOM_PHASE | {"envs": 1})
    counts = []
    for policy in (parts.collector._policy, parts.agent.policy):
        policy.embedder.register_forward_hook(lambda _, x, y: counts.append(len(y)))

    def embedded(work):
        counts.clear()
        return work(), sum(counts)

    assert embedded(parts.play)[1] == 8 + 1  # and the black frame
    assert embedded(parts.play)[1] == 8  # new weights, but the same encoder
    parts.align()
    rollout, count = embedded(parts.play)
    assert count == 15 + 8
    assert embedded(lambda: list(parts.agent.learn(rollout)))[1] == 1 + 15 + 8 + 1


def test_the_first_ratio_is_one_until_the_encoder_moves():
    parts = Parts("tempal", settings=NO_RANDOM_PHASE)
    parts.sharpen()
    rollout = parts.play()
    recorded = rollout.extras["log_probability"]
    assert_close(parts.recomputed(rollout)[0], recorded, atol=1e-4, rtol=0)
    parts.align()
    assert 1e-3 < (parts.recomputed(rollout)[0] - recorded).abs().max() < 0.5


def test_the_random_phase_ignores_the_policy():
    parts = Parts("tempal", settings={"tempal.random_steps": 20})  # two rollouts of 16
    parts.agent.policy.head.policy.bias.data[2] = 100
    used = [set(parts.play().actions.flatten().tolist()) for _ in range(3)]
    assert used == [{0, 1, 2}, {0, 1, 2}, {2}]


def test_each_rollout_brings_one_encoder_step_on_the_last_five_and_then_ppo():
    parts, asked = Parts("tempal", settings=NO_RANDOM_PHASE), []
    pairs = parts.streams.pairs
    parts.streams.pairs = lambda steps, **rest: (asked.append(steps), pairs(steps, **rest))[1]
    for version in range(7):
        parts.play()
        first, *rest = parts.train_round(version)
        assert "tempal/loss" in first
        assert sum("loss/total" in metrics for metrics in rest) == 3
    assert asked == [range(max(stop - 40, 0), stop) for stop in range(8, 57, 8)]


def test_the_paper_preset_pretrains_once_after_98_rollouts_in_short_slices():
    config = resolve("tempal", settings={"env.id": "Breakout"})
    first = next(r.stop for r in rounds(config) if pretraining_slices(config, Position(r.stop)))
    assert first == 98 * 1024
    left = [pretraining_slices(config, Position(first, done)) for done in (0, 2490, 2500)]
    assert [[one.updates for one in slices] for slices in left] == [[4] * 625, [4, 4, 2], []]


@pytest.mark.parametrize("lag", [0, 2])
def test_pretraining_is_logged_and_its_encoder_plays_the_next_round(train, lag, monkeypatch):
    monkeypatch.setattr("rl_repr.agents.tempal.config._PAIRS_PER_SLICE", 96)
    run = train("tempal", steps=256, settings=SMALL | {"lag": lag, "log_every": 64})
    lines = read_metrics(run.directory)
    assert [(line["steps"], line.get("pretraining/updates")) for line in lines[1:6]] == [
        (128, None),
        (128, 3),
        (128, 6),
        (128, 8),
        (192, None),
    ]
    assert lines[5]["weight_lag"] == 0
    assert "loss/total" not in lines[1]
    assert (
        load_newest(run.directory / "checkpoints").arrays("networks")["policy.embedder.version"]
        == 8 + 2
    )


@pytest.mark.parametrize(("updates", "warned"), [(1, True), (60, False)])
def test_pretraining_shows_progress_and_warns_if_it_ends_at_chance(cli, updates, warned):
    flags = ["--env", "Recall", "--preset", "smoke", "--inline", "--threads", 1, "--json"]
    settings = [f"tempal.pretraining_updates={updates}", "env.frame_size=36"]
    result = cli("train", "tempal", *flags, *settings)
    assert f"pretrain: {updates}/{updates} updates" in result.stderr
    assert ("Warning: Pretraining ended" in result.stderr) == warned
    assert ("warning" in json.loads(result.stdout)) == warned


@pytest.mark.skipif(not has_bf16(torch.device("cpu")), reason="this CPU has no native bf16")
@pytest.mark.parametrize(("size", "grey"), [(36, True), (44, False), (84, True)])
def test_bf16_outputs_and_gradients_stay_close_to_fp32(size, grey):
    def outputs_and_gradients(precision):
        settings = {"precision": precision, "env.frame_size": size, "env.grayscale": grey}
        parts = Parts("tempal", "MsPacman", settings | {"steps_per_round": 32})
        rollout, agent = parts.play(), parts.agent
        seen = agent.see(rollout.frames)
        agent.loss(seen, agent.prepare(seen, rollout)[0])[0].backward()
        outputs = parts.recomputed(rollout)
        parts.align()
        return outputs, {name: p.grad for name, p in agent.named_parameters()}

    (exact_outputs, exact), (outputs, fast) = map(outputs_and_gradients, ("fp32", "bf16"))
    assert_close(outputs, exact_outputs, atol=0.01, rtol=0)
    for name, gradient in exact.items():
        assert 0 < (fast[name] - gradient).norm() <= 0.6 * gradient.norm(), name
