import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from conftest import read_metrics
from on_policy import Parts
from rl_cluster.driver.schedule import rounds
from rl_repr.agents.policy import Exploration, Player
from rl_repr.agents.ppo.agent import Samples
from rl_repr.agents.ppo.losses import generalized_advantages, inconsistency
from rl_repr.networks.distributions import Categorical
from rl_repr.recipes.resolution import resolve
from scripted import read

T, F = True, False
SMALL = {"env.frame_size": 36}


def test_advantages_match_hand_worked_values():
    # With γ = λ = 0.5, δ = r + 0.5·V′ − V and A = δ + 0.25·A′.
    advantages = generalized_advantages(
        rewards=torch.tensor([[1.0, 0, 2], [1, 0, 2], [1, 0, 2]]),
        values=torch.tensor([[2.0, 4, 6], [2, 4, 6], [2, 4, 6]]),
        bootstrap_values=torch.tensor([8.0, 20, 16]),
        terminal=torch.tensor([[F, F, F], [F, T, T], [F, F, F]]),
        cut=torch.tensor([[F, F, T], [F, F, F], [T, F, T]]),
        discount=0.5,
        trace_decay=0.5,
    )
    assert advantages.tolist() == [
        [1 - 0.25, -1, 0],  # δ = 1, −1, 0
        [1 - 1, -4, -4],  # δ = 1, −4, −4
        [9, -1 + 1, 4],  # δ = 9, −1, 4
    ]


def test_the_loss_matches_hand_worked_values():
    agent = Parts().agent
    log_probabilities = torch.tensor([[0.6, 0.4]] * 4).log().requires_grad_()
    agent.evaluate = lambda *_: (Categorical(log_probabilities), torch.tensor([1.0, 2, 3, 4]))
    batch = Samples(
        situations=None,
        actions=torch.tensor([0, 0, 1, 1]),
        log_probabilities=torch.full((4,), math.log(0.5)),  # ratios of 1.2, 1.2, 0.8 and 0.8
        advantages=torch.tensor([2.0, -1, 1, -3]),
        returns=torch.tensor([2.0, 2, 2, 2]),
    )
    loss, metrics = agent.loss(None, batch)

    policy = -(1.1 * 2 - 1.2 + 0.8 - 0.9 * 3) / 4
    value = (1 + 0 + 1 + 4) / 4
    entropy = -(0.6 * math.log(0.6) + 0.4 * math.log(0.4))
    assert loss.item() == pytest.approx(policy + 0.5 * value - 0.01 * entropy)
    expected = {"loss/policy": policy, "loss/value": value, "ppo/entropy": entropy}
    expected |= {"ppo/clip_fraction": 1, "ppo/kl": -math.log(1.2 * 0.8) / 2}
    assert {name: metrics[name].item() for name in expected} == pytest.approx(expected, abs=1e-6)


def test_inconsistency_is_a_divergence_plus_a_squared_error_towards_the_plain_view():
    plain = Categorical(torch.tensor([[0.5, 0.5]]).log().requires_grad_()), torch.tensor([1.0])
    augmented = Categorical(torch.tensor([[0.8, 0.2]]).log()), plain[1] + 2
    loss = inconsistency(plain=plain, augmented=augmented)
    assert loss.item() == pytest.approx(math.log(1.25) + 4)
    assert not loss.requires_grad


def returns(env, **settings):
    """The first environment's returns over 8 steps, when a frame of step s is worth 10 + s."""
    settings = {"agent.discount": 0.9, "agent.gae_lambda": 0} | settings
    settings |= {"agent.reward_clip": 1, "agent.scale_rewards": False}
    parts = Parts(env=env, settings=settings)
    rollout = parts.play()

    def worth(histories):
        return 10.0 + torch.from_numpy(read(rollout.frames[histories[..., -1]])[..., 2])

    parts.agent.evaluate = lambda _, situations, steps: (None, worth(situations.histories))
    rollout = replace(rollout, extras=rollout.extras | {"value": worth(rollout.histories)})
    samples, _ = parts.agent.prepare(None, rollout)
    assert samples.advantages.mean().item() == pytest.approx(0, abs=1e-5)
    assert samples.advantages.std(correction=0).item() == pytest.approx(1)
    return samples.returns[:8].tolist()


@pytest.mark.parametrize(
    ("env", "settings", "last"),
    [
        ("scripted:Cut-v0", {}, 1 + 0.9 * 15),  # the reset frame would give 1 + 0.9 × 10
        ("scripted:ShortAndLong-v0", {"env.max_episode_frames": 5}, 1 + 0.9 * 15),
        ("scripted:Ends-v0", {}, 1),
    ],
    ids=["time limit", "frame cap", "game over"],
)
def test_only_a_cut_bootstraps_and_from_the_true_final_frame(env, settings, last):
    game = [1 + 0.9 * 11, 1 + 0.9 * 12, 1 + 0.9 * 13, 1 + 0.9 * 14, last]
    assert returns(env, **settings) == pytest.approx((game * 2)[:8], rel=1e-5)


def test_a_return_stops_at_a_lost_life_and_its_rewards_are_clipped():
    # Every fourth step loses a life and pays 7.
    found = returns("scripted:Lives-v0", **{"agent.gae_lambda": 1})
    assert found == pytest.approx([0.9**3, 0.9**2, 0.9, 1] * 2, rel=1e-5)


@pytest.mark.parametrize(("recipe", "depth"), [("ppo", 4), ("tempal", 16)])
def test_no_history_or_pair_crosses_a_reset_or_an_environment_while_replay_wraps(recipe, depth):
    settings = {"tempal.random_steps": 4, "tempal.rollouts": 1} if recipe == "tempal" else {}
    parts, length = Parts(recipe, "scripted:ThreeAndSeven-v0", settings), 8
    for round_ in range(12):
        rollout = parts.play()
        histories = read(rollout.frames[rollout.histories])
        if round_ == 0:
            tags = histories[:, 0, -1, 0]
            game_lengths = [3 if game else 7 for game in histories[:, 3, -1, 1]]
            assert sorted(game_lengths) == [3, 7]
        steps = range(round_ * length, (round_ + 1) * length)
        for env, place in np.ndindex(2, length):
            game, step = divmod(steps[place], game_lengths[env])  # a reset takes no position
            shown = range(step - depth + 1, step + 1)
            expected = [[tags[env], game, s] if s >= 0 else [0, 0, 0] for s in shown]
            assert histories[env, place].tolist() == expected
        pairs = read(parts.streams.pairs(steps, count=100, window=4))
        assert {tuple(gap) for gap in pairs[:, 1] - pairs[:, 0]} <= {(0, 0, k) for k in range(1, 5)}
    assert steps.stop > 2 * parts.config.ring_per_env


def test_scores_are_whole_games_in_raw_rewards_and_absent_until_one_ends(train):
    run = train("ppo", env="scripted:Lives-v0", envs=1, steps=16, settings={"log_every": 8})
    before, after, _ = read_metrics(run.directory)
    assert "train/score" not in before
    assert after["train/score"] == 21
    assert run.summary["score"]["returns"] == [21, 21]


@pytest.mark.parametrize(
    "settings",
    [{}, {"augmentation.shift": 4, "augmentation.intensity": 0.05}, {"encoder.fusion": "late"}],
    ids=["plain", "augmented", "late fusion"],
)
def test_the_ratio_is_one_before_each_rollouts_first_update(settings):
    parts = Parts(settings=settings | {"agent.learning_rate": 1e-3})
    parts.sharpen()
    for _ in range(3):
        rollout = parts.play()
        recorded = rollout.extras["log_probability"], rollout.extras["value"]
        chosen, values = parts.recomputed(rollout)
        found = chosen, values * parts.agent.policy.scale.unit
        assert_close(found, recorded, atol=1e-4, rtol=1e-4)
        untouched = rollout.frames.clone()
        logged = list(parts.agent.learn(rollout))
        assert logged[1]["ppo/initial_kl"] < 1e-8 < 1e-5 < logged[-1]["ppo/kl"]
        assert (logged[2].get("loss/consistency", 0) > 0) == ("augmentation.shift" in settings)
        assert_close(rollout.frames, untouched)


def test_each_epoch_visits_every_step_once_in_a_new_order():
    parts, batches = Parts(settings={"agent.batch_size": 6}), []
    rollout, loss = parts.play(), parts.agent.loss
    parts.agent.loss = lambda *given: (batches.append(given[1].situations[0]), loss(*given))[1]
    list(parts.agent.learn(rollout))

    assert [len(batch) for batch in batches] == [6, 5, 5] * 3
    epochs = torch.cat(batches)[:, -1].view(3, 16).tolist()
    assert all(sorted(epoch) == rollout.histories[..., -1].flatten().tolist() for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 3


@pytest.mark.parametrize("training", [True, False])
def test_actions_are_sampled_from_the_policy(training):
    policy, chances = Parts().agent.policy, torch.tensor([0.7, 0.2, 0.1])
    policy.head.policy.bias.data = chances.log()
    player = Player(policy, 3000, Exploration(np.random.default_rng(0), training))
    actions, extras = player.act(np.zeros((3000, 4, 1, 36, 36), np.uint8), np.ones(3000, bool))
    np.testing.assert_allclose(np.bincount(actions) / 3000, chances, atol=0.03)
    np.testing.assert_allclose(extras["log_probability"], chances.log()[actions], rtol=1e-5)


@pytest.mark.parametrize("lag", [0, 2])
def test_the_learner_refuses_a_rollout_older_than_lag(lag):
    parts = Parts(settings={"lag": lag})
    parts.play()  # with version 0
    assert parts.train_round(version=lag)
    with pytest.raises(RuntimeError, match=rf"version 0 .* lag \({lag}\)"):
        parts.train_round(version=lag + 1)


@pytest.mark.parametrize("lag", [0, 2])
def test_lag_is_reported_and_only_at_zero_is_every_first_ratio_one(train, lag):
    settings = {"lag": lag, "precision": "fp32", "agent.learning_rate": 1e-3, "log_every": 64}
    *lines, _ = read_metrics(train("ppo", steps=320, settings=SMALL | settings).directory)
    assert [line["weight_lag"] for line in lines] == [min(round_, lag) for round_ in range(5)]
    assert [line["ppo/initial_kl"] < 1e-10 for line in lines] == [True] + [lag == 0] * 4


def test_a_partial_last_rollout_is_played_but_teaches_nothing(train):
    whole, longer = (train("ppo", steps=steps, settings=SMALL).summary for steps in (128, 131))
    assert (longer["steps"], longer["updates"]) == (131, 12)
    assert longer["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.parametrize("recipe", ["ppo", "tempal"])
def test_the_paper_preset_makes_twelve_updates_a_rollout(recipe):
    config = resolve(recipe, settings={"env.id": "Breakout"})
    idle = 98 if recipe == "tempal" else 0
    assert [round_.updates for round_ in rounds(config)] == [0] * idle + [12] * (9765 - idle) + [0]
