"""Prioritised sampling: the sum tree, the index and importance weights."""

import numpy as np
import pytest
import torch

from naive_replay import FRAME_SHAPE, Stream, assert_same_clips, connect, naive_clips
from rl_replay import PriorityIndex, Shard
from rl_replay.sum_tree import SumTree
from rl_repr.agents.registry import build_agent
from rl_repr.envs import EnvSpec
from rl_repr.experience import Clips, ClipSpec, Draw
from rl_repr.recipes.resolution import resolve


def make_index(lengths, *, capacity=10, clip_steps=1, exponent=0.5):
    index = PriorityIndex(
        envs=len(lengths),
        capacity=capacity,
        clip_steps=clip_steps,
        exponent=exponent,
        rng=np.random.default_rng(0),
    )
    index.advance(np.array(lengths))
    return index


def set_priorities(index, by_step, env=0):
    draw = Draw(np.full(len(by_step), env), np.array(list(by_step)), np.ones(len(by_step)))
    index.update(draw, np.array(list(by_step.values()), np.float32))


def counts(index, total):
    """How often each step is among `total` draws. Stratified, so exact when the shares divide."""
    steps, times = np.unique(index.draw(total, beta=1).steps, return_counts=True)
    return dict(zip(steps.tolist(), times.tolist(), strict=True))


def filled_shards(layout, lengths, *, ring, clip):
    rng = np.random.default_rng(0)
    streams = [Stream(env, rng) for env in range(len(lengths))]
    chunks = [streams[env].play(length) for env, length in enumerate(lengths) if length]
    shards = {ids: Shard(ids, ring=ring, frame_shape=FRAME_SHAPE, clip=clip) for ids in layout}
    for shard in shards.values():
        shard.insert(chunks)
    return streams, shards


def test_the_tree_finds_the_slot_where_the_running_sum_passes_a_target():
    tree = SumTree(5)
    tree[np.arange(5)] = np.array([0, 1, 0, 3, 2])  # running sums 0, 1, 1, 4, 6
    assert tree.total == 6
    assert tree.find(np.array([0, 0.99, 1, 3.99, 4, 5.99])).tolist() == [1, 1, 3, 3, 4, 4]


@pytest.mark.parametrize("slots", [1, 2, 32, 33, 1024, 1025, 40_000])
def test_the_tree_agrees_with_a_running_sum_at_any_depth(slots):
    rng = np.random.default_rng(slots)
    tree, masses = SumTree(slots), np.zeros(slots)
    for _ in range(5):
        changed = np.append(rng.integers(slots, size=200), slots - 1)  # with repeats
        masses[changed] = rng.integers(4, size=len(changed))
        masses[-1] += 1
        tree[changed] = masses[changed]
        targets = np.arange(0, masses.sum(), 0.5)

        assert tree.total == masses.sum()
        np.testing.assert_array_equal(tree[np.arange(slots)], masses)
        np.testing.assert_array_equal(
            tree.find(targets), np.searchsorted(masses.cumsum(), targets, side="right")
        )


def test_a_target_at_or_past_the_total_finds_the_last_filled_slot():
    tree = SumTree(2000)
    tree[np.array([3, 1100])] = np.array([0.1, 0.2])
    assert tree.find(np.array([tree.total, 1.0])).tolist() == [1100, 1100]


def test_a_huge_mass_leaves_no_trace_once_replaced():
    tree = SumTree(2000)
    tree[np.array([0, 1, 1999])] = np.array([1e30, 0.25, 0.5])
    tree[np.array([0])] = 0
    assert tree.total == 0.75


@pytest.mark.parametrize(
    "priorities",
    [{280: 1e30}, dict.fromkeys(range(281), 0), dict.fromkeys(range(280), 0) | {280: 1e30}],
    ids=["huge beside the write position", "all zero", "both"],
)
def test_a_part_filled_replay_with_an_empty_shard_draws_whole_clips_only(priorities):
    clip = ClipSpec(history=4, future=0, horizon=20)
    streams, shards = filled_shards([range(1), range(1, 2)], [300, 0], ring=504, clip=clip)
    replay = connect(make_index([300, 0], capacity=500, clip_steps=20), shards)
    set_priorities(replay, priorities)

    draw = replay.draw(512, beta=1)

    assert set(draw.envs) == {0}
    assert draw.steps.min() >= 0
    assert draw.steps.max() == 280  # the last with all its 20 steps
    assert ((draw.weights > 0) & (draw.weights <= 1)).all()
    (clips,) = replay.fetch([draw])()
    assert_same_clips(clips, naive_clips(streams, draw.envs, draw.steps, clip))


def test_steps_without_any_error_are_all_drawn_alike():
    index = make_index([3])
    set_priorities(index, {0: 0, 1: 0, 2: 0})
    assert counts(index, 30) == {0: 10, 1: 10, 2: 10}


def test_drawing_before_any_clip_is_whole_is_an_error():
    with pytest.raises(LookupError, match="no whole clip"):
        make_index([2], clip_steps=3).draw(1, beta=1)


def test_a_late_priority_leaves_the_slots_new_occupant_alone():
    index = make_index([3], capacity=3)
    index.advance(np.array([4]))  # step 3 takes the slot of step 0

    set_priorities(index, {0: 100, 1: 4})

    assert counts(index, 40) == {1: 20, 2: 10, 3: 10}


def test_a_late_priority_cannot_make_an_unfinished_clip_drawable():
    index = make_index([4], capacity=4, clip_steps=2)
    index.advance(np.array([5]))  # step 4 takes the slot of step 0, and awaits step 5

    set_priorities(index, {0: 100})

    assert counts(index, 30) == {1: 10, 2: 10, 3: 10}


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_priority_that_is_not_finite_never_enters(poison):
    index = make_index([2])
    set_priorities(index, {0: 4})

    set_priorities(index, {0: poison})
    set_priorities(index, {0: poison, 1: 9})
    index.advance(np.array([3]))

    assert counts(index, 80) == {0: 20, 1: 30, 2: 30}


def test_updated_priorities_1_and_16_are_drawn_1_to_4():
    index = make_index([2])
    set_priorities(index, {0: 1, 1: 16})
    assert counts(index, 50) == {0: 10, 1: 40}


def test_a_step_inserted_at_priority_16_is_drawn_4_to_1_too():
    index = make_index([1])
    set_priorities(index, {0: 16})
    set_priorities(index, {0: 1})

    index.advance(np.array([2]))  # at the highest priority seen, under the exponent once

    assert counts(index, 50) == {0: 10, 1: 40}


def test_single_draws_follow_the_priorities():
    index = make_index([2])
    set_priorities(index, {0: 1, 1: 16})
    share = np.mean([index.draw(1, beta=1).steps[0] for _ in range(2000)])
    assert share == pytest.approx(0.8, abs=0.03)


def test_exponent_zero_ignores_priorities():
    index = make_index([2], exponent=0)
    set_priorities(index, {0: 1, 1: 16})
    assert counts(index, 50) == {0: 25, 1: 25}
    assert set(index.draw(50, beta=1).weights) == {1}


@pytest.mark.parametrize("layout", [[range(2)], [range(1), range(1, 2)]], ids=["one", "two"])
@pytest.mark.parametrize(("beta", "weight"), [(0, 1), (0.5, 0.5), (1, 0.25)])
def test_frequencies_and_weights_are_those_of_one_buffer_on_any_shards(layout, beta, weight):
    # Chances of 1/5 and 4/5 give weights in the ratio 1 : (1/4)^β.
    clip = ClipSpec(history=1, future=0, horizon=1)
    streams, shards = filled_shards(layout, [1, 1], ring=10, clip=clip)
    replay = connect(make_index([1, 1]), shards)
    set_priorities(replay, {0: 1}, env=0)
    set_priorities(replay, {0: 16}, env=1)

    draw = replay.draw(10, beta)

    assert draw.envs.tolist() == [0] * 2 + [1] * 8
    assert draw.weights.tolist() == [1] * 2 + [weight] * 8
    (clips,) = replay.fetch([draw])()
    assert_same_clips(clips, naive_clips(streams, draw.envs, draw.steps, clip))


def test_weights_multiply_each_samples_loss_before_averaging_and_leave_priorities_alone():
    settings = {"env.id": "Catch", "env.frame_size": 36, "agent.n_step": 1, "precision": "fp32"}
    config = resolve("drq", preset="smoke", settings=settings | {"agent.scale_rewards": False})
    agent = build_agent(config, EnvSpec((1, 36, 36), actions=2), torch.device("cpu"))
    for parameter in agent.policy.head.parameters():
        torch.nn.init.zeros_(parameter)
    stacks = torch.zeros(2, 4, 1, 36, 36, dtype=torch.uint8)
    zeros, ones = torch.zeros(2, 1, dtype=torch.long), torch.ones(2, 1, dtype=torch.bool)
    clips = Clips(
        frames=stacks,
        bootstrap=stacks,
        actions=zeros,
        rewards=torch.tensor([[0.5], [3.0]]),
        terminal=ones,
        valid=ones,
    )

    # Every Q is 0, so the errors are 0.5 and 3, and their Huber losses 0.125 and 2.5.
    update = agent.update(clips, torch.tensor([1.0, 0.25]))

    assert update.metrics["loss/total"] == (1 * 0.125 + 0.25 * 2.5) / 2
    assert agent.policy.head.value.output.bias.grad == -(1 * 0.5 + 0.25 * 1) / 2
    assert update.priorities.tolist() == [0.5, 3]
