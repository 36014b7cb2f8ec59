"""Episode ends, from a scripted environment through a collector and a shard to the TD target."""

from contextlib import closing
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from rl_actors import Collector
from rl_replay import PriorityIndex, Shard
from rl_repr.agents.registry import build_agent
from rl_repr.compute.weights import snapshot
from rl_repr.envs import EnvSpec
from rl_repr.experience import ClipSpec, Weights
from rl_repr.recipes.resolution import resolve
from scripted import SIZE, Scripted, read

SPEC = EnvSpec((1, SIZE, SIZE), actions=3)

both_losses = pytest.mark.parametrize("loss", ["c51", "huber"])


class Telling(Scripted):
    """A step's reward names the action taken, and the frame that it was taken on."""

    def step(self, action):
        reward = told_reward(*read(self._frame()[None]), action)
        frame, _, terminated, truncated, info = super().step(action)
        return frame, reward, terminated, truncated, info


def told_reward(tag, game, step, action):
    return ((tag * 100 + game) * 10 + step) * 10 + action


gym.register("TellingEnds-v0", Telling, kwargs={"lengths": (3, 7)})
gym.register("TellingCut-v0", Telling, kwargs={"lengths": (3, 7), "cut": True})


class Run:
    """A collector that feeds one shard, and an agent that learns nothing."""

    def __init__(self, env_id, settings):
        fixed = {"env.id": env_id, "env.frame_size": SIZE, "precision": "fp32"}
        self.config = config = resolve("otrainbow", preset="smoke", settings=fixed | settings)
        torch.manual_seed(0)
        self.agent = build_agent(config, SPEC, torch.device("cpu"))
        self.shard = Shard(
            range(config.envs),
            ring=config.ring_per_env,
            frame_shape=SPEC.frame_shape,
            clip=config.clip_spec,
        )

    def rounds(self, steps):
        """Play and store; yields the steps taken after each round."""
        config, weights = self.config, Weights(0, snapshot(self.agent.policy))
        size = config.envs * config.steps_per_round
        with closing(Collector(config, SPEC, range(config.groups))) as collector:
            for start in range(0, steps, size):
                stop = min(start + size, steps)
                self.shard.insert(collector.collect(weights, stop)[0])
                yield stop

    def first_clips(self, count):
        """Play enough for the clips of the only environment's first `count` steps."""
        list(self.rounds(count + self.config.clip_spec.steps))
        return self.shard.fetch(np.zeros(count, int), np.arange(count))


def targets(env_id, count, *, loss, n_step, discount, settings=None):
    """The mean TD targets of the first steps, when a frame of step s is worth 10 + s."""
    # Either way the targets are in the environment's own unit.
    support = {"agent.value_min": 0, "agent.value_max": 50}
    unit = support if loss == "c51" else {"agent.scale_rewards": False}
    learning = {"agent.loss": loss, "agent.n_step": n_step, "agent.discount": discount}
    run = Run(env_id, unit | learning | (settings or {}))
    clips = run.first_clips(count).map(torch.from_numpy)

    def encode(pixels):
        return 10 + torch.from_numpy(read((255 * pixels[:, -1]).round()))[:, 2], None

    def head(values, _noise, _vector):
        values = values.view(-1, 1, 1).expand(-1, SPEC.actions, 1).float()
        return values if loss == "huber" else (values == torch.arange(51)).float().log()

    run.agent.target.encoder.forward, run.agent.target.head.forward = encode, head
    target = run.agent.td_target(clips)
    return (target[:, 0] if loss == "huber" else target @ torch.arange(51.0)).tolist()


@both_losses
@pytest.mark.parametrize(
    ("env_id", "settings", "last"),
    [
        ("scripted:Cut-v0", {}, 1 + 0.9 * 15),  # the reset frame would give 1 + 0.9 × 10
        ("scripted:ShortAndLong-v0", {"env.max_episode_frames": 5}, 1 + 0.9 * 15),
        ("scripted:Ends-v0", {}, 1),
        ("scripted:Ends-v0", {"env.max_episode_frames": 5}, 1),
    ],
    ids=["time limit", "frame cap", "game over", "game over at the cap"],
)
def test_only_a_cut_bootstraps_and_from_the_true_final_frame(loss, env_id, settings, last):
    game = [1 + 0.9 * 11, 1 + 0.9 * 12, 1 + 0.9 * 13, 1 + 0.9 * 14, last]
    found = targets(env_id, 10, loss=loss, n_step=1, discount=0.9, settings=settings)
    assert found == pytest.approx(game * 2, rel=1e-5)


@both_losses
@pytest.mark.parametrize("steps_per_round", [1, 2, 5, 7])
@pytest.mark.parametrize(
    ("env_id", "tail"),
    [
        ("scripted:Cut-v0", [1.75 + 0.125 * 15, 1.5 + 0.25 * 15, 1 + 0.5 * 15]),
        ("scripted:Ends-v0", [1.75, 1.5, 1]),
    ],
    ids=["cut", "game over"],
)
def test_returns_shorten_at_an_episodes_end_whatever_the_chunk_length(
    loss, steps_per_round, env_id, tail
):
    game = [1.75 + 0.125 * 13, 1.75 + 0.125 * 14, *tail]
    settings = {"steps_per_round": steps_per_round}
    found = targets(env_id, 10, loss=loss, n_step=3, discount=0.5, settings=settings)
    assert found == pytest.approx(game * 2, rel=1e-5)


@pytest.mark.parametrize(
    ("terminal", "expected"),
    [
        (True, [0.25 * 12, 0.25 * 13, 0.5, 1, 0.25 * 16]),
        (False, [0.25 * 12, 0.25 * 13, 0.5 + 0.25 * 14, 1 + 0.25 * 15, 0.25 * 16]),
    ],
)
def test_a_lost_life_ends_the_return_only_when_it_is_terminal(terminal, expected):
    # The fourth step loses a life and pays 7, which is clipped to 1.
    settings = {"env.life_loss_terminal": terminal, "agent.reward_clip": 1}
    found = targets("scripted:Lives-v0", 5, loss="huber", n_step=2, discount=0.5, settings=settings)
    assert found == pytest.approx(expected)


def test_the_learner_sees_the_stacks_that_the_policy_acted_on(monkeypatch):
    run, seen = Run("scripted:Lives-v0", {"steps_per_round": 5}), []
    act = run.agent.Policy.act

    def watch(self, observation, state, first, exploration):
        seen.append((observation.frames[0], first.item()))
        return act(self, observation, state, first, exploration)

    monkeypatch.setattr(run.agent.Policy, "act", watch)
    frames = run.first_clips(30).frames

    stacks, firsts = zip(*seen[:30], strict=True)
    np.testing.assert_array_equal(frames, torch.stack(stacks))
    assert list(firsts) == [step % 4 == 0 for step in range(30)]
    # After a lost life the game goes on, with the earlier frames blacked out.
    assert read(frames[5])[:, 2].tolist() == [0, 0, 4, 5]


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize(("steps_per_round", "envs_per_group"), [(1, 1), (4, 2)])
def test_no_clip_crosses_a_reset_an_environment_or_the_write_position(
    cut, steps_per_round, envs_per_group
):
    run = Run(
        f"{__name__}:Telling{'Cut' if cut else 'Ends'}-v0",
        {
            "envs": 2,
            "envs_per_group": envs_per_group,
            "steps_per_round": steps_per_round,
            "replay.capacity": 20,
            "replay.warmup_steps": 8,
        },
    )
    index = PriorityIndex(
        envs=2, capacity=10, clip_steps=3, exponent=0, rng=np.random.default_rng(0)
    )
    identities, visited = None, set()
    for taken in run.rounds(160):
        index.advance(run.config.stream_lengths(taken))
        if taken < 16:
            continue
        if identities is None:
            # Which environment got which length depends on how many were made before.
            tags, games, _ = read(run.shard.fetch(np.arange(2), np.full(2, 3)).frames[:, -1]).T
            identities = [(tag, 3 if game else 7) for tag, game in zip(tags, games, strict=True)]
            assert tags[0] != tags[1]
            assert games.sum() == 1

        draw = index.draw(16, beta=1)  # every clip that can be drawn
        clips = run.shard.fetch(draw.envs, draw.steps)
        for row, (env, position) in enumerate(zip(draw.envs, draw.steps, strict=True)):
            tag, length = identities[env]
            game, step = divmod(position, length)  # a reset takes no position
            landing = min(step + 3, length)
            inside = np.arange(step, step + 3) < length

            for stack, newest in ((clips.frames[row], step), (clips.bootstrap[row], landing)):
                shown = range(newest - 3, newest + 1)
                assert read(stack).tolist() == [
                    [tag, game, s] if s >= 0 else [0] * 3 for s in shown
                ]
            rewards = told_reward(tag, game, step + np.arange(3), clips.actions[row])
            assert clips.rewards[row].tolist() == (rewards * inside).tolist()
            assert clips.valid[row].tolist() == inside.tolist()
            ends = [s == length - 1 and not cut for s in range(step, step + 3)]
            assert clips.terminal[row].tolist() == ends
            visited.add((env, position))

    assert visited == {(env, position) for env in (0, 1) for position in range(78)}


@pytest.mark.parametrize("env_id", ["scripted:Cut-v0", "scripted:Ends-v0"])
def test_frames_for_objectives_stop_at_the_true_final_frame(env_id):
    run = Run(env_id, {})
    run.shard = Shard(range(1), ring=20, frame_shape=SPEC.frame_shape, clip=ClipSpec(2, 3, 1))

    frames = run.first_clips(6).frames

    tag = read(frames[0, 1])[0]
    black = [0, 0, 0]
    assert read(frames[3]).tolist() == [[tag, 0, 2], [tag, 0, 3], [tag, 0, 4], [tag, 0, 5], black]
    assert read(frames[5]).tolist() == [black, [tag, 1, 0], [tag, 1, 1], [tag, 1, 2], [tag, 1, 3]]


@both_losses
def test_steps_past_an_episodes_end_give_no_gradient(loss):
    run = Run("scripted:Cut-v0", {"agent.loss": loss})
    clips = run.first_clips(5).map(torch.from_numpy)
    past = ~clips.valid
    spoilt = replace(
        clips,
        rewards=clips.rewards.masked_fill(past, -1),
        actions=clips.actions.masked_fill(past, 2),
        terminal=clips.terminal | past,
    )

    def gradients(batch):
        return torch.autograd.grad(
            run.agent.loss(batch, torch.ones(5))[0], run.agent.optimizer.param_groups[0]["params"]
        )

    assert past.sum() == 3
    torch.testing.assert_close(gradients(spoilt), gradients(clips), rtol=0, atol=0)
