"""Resets: when they come, what they keep and clear, and the schedules that restart with them."""

import copy
import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import rl_cluster
from conftest import read_metrics
from pairings import Pairing
from rl_learner import resets
from rl_learner.fast_path import FastPath, compiled
from rl_learner.resets import reset
from rl_repr import ConfigError
from rl_repr.recipes.resolution import departures, resolve
from rl_repr.runs.checkpoint import load_newest
from rl_repr.settings.schedules import value_at
from scripted import SIZE
from tape import Tape

HERE = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}
SMALL = {"env.frame_size": 24}


def reset_steps(config):
    """The steps that the run has taken when each reset comes."""
    starts = range(0, config.steps, config.round_size)
    done = [config.updates_by(steps) for steps in (*starts, config.steps)]
    rounds = zip(starts, map(range, done, done[1:]), strict=True)
    return [steps for steps, updates in rounds if updates and config.resets_before(updates)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, range(20_000, 80_001, 20_000)),
        ({"agent.updates_per_step": 8}, range(5000, 95_001, 5000)),
        ({"steps": 99_999}, range(20_000, 60_001, 20_000)),  # no whole interval follows 80,000
        ({"steps": 120_000}, range(20_000, 100_001, 20_000)),
        ({"resets.every": 1000, "steps": 3500}, [2500, 3000]),  # there is nothing to reset before
        ({"resets": None}, []),
    ],
)
def test_bbf_is_reset_at_its_papers_steps(settings, expected):
    config = resolve("bbf", settings={"env": "Pong", "steps_per_round": 50} | settings)
    assert reset_steps(config) == list(expected)


@pytest.mark.parametrize(
    ("updates", "reset_at", "n", "discount"),
    [
        (0, 0, 10, 0.97),
        (2500, 0, 7, 0.98313),  # 10 × 0.3^¼ = 7.40, and 0.03 × 0.1^¼ = 0.01687
        (5000, 0, 5, 0.99051),
        (10_000, 0, 3, 0.997),
        (35_999, 0, 3, 0.997),
        (36_000, 36_000, 10, 0.97),
        (41_000, 36_000, 5, 0.99051),
    ],
)
def test_bbfs_n_and_discount_at_stated_updates(updates, reset_at, n, discount):
    agent = resolve("bbf", settings={"env": "Pong"}).agent
    now = partial(value_at, steps=0, updates=updates, reset_at=reset_at)
    assert (now(agent.n_step), now(agent.discount)) == (n, pytest.approx(discount, abs=1e-5))


def test_other_schedules_go_on_through_a_reset():
    agent = resolve("bbf", settings={"env": "Pong", "agent.n_step": "linear 9 to 1 over 8 updates"})
    assert value_at(agent.agent.n_step, steps=0, updates=6, reset_at=4) == 3


def weights(agent):
    return {name: one.detach().clone() for name, one in agent.named_parameters()}


@pytest.mark.parametrize(
    ("recipe", "settings", "shrunk", "kept"),
    [
        ("bbf", SMALL, (".encoder.", ".transition."), ()),
        ("bbf-psrl", SMALL, (".encoder.", ".transition.", ".flow."), ()),
        ("psrl", {}, (".encoder.", ".transition.", ".flow."), ()),
        ("drqv2", {}, (".encoder.",), ()),
        ("sac", {}, ("encoder.",), ()),
        ("tempal", {}, (".encoder.",), (".embedder.",)),
    ],
)
def test_what_a_reset_keeps_and_clears(recipe, settings, shrunk, kept):
    run = Pairing(recipe, settings | {"resets.kept": 0.75})
    run.update()
    agent, buffers = run.agent, copy.deepcopy(dict(run.agent.named_buffers()))
    moments = [state for one in agent.optimizers().values() for state in one.state.values()]
    assert any(state["exp_avg"].any() for state in moments)

    def after_a_reset_from(value):
        for one in agent.parameters():
            one.detach().fill_(value)
        reset(agent, updates=7)
        return weights(agent)

    random_state = torch.get_rng_state()
    new, mixed = after_a_reset_from(0), after_a_reset_from(1)
    for name in new:
        share = 0.75 * any(x in name for x in shrunk) + any(x in name for x in kept)
        assert_close(mixed[name] - new[name], torch.full_like(new[name], share), msg=name)
        assert new[name].any() == (share < 1) or new[name].ndim < 2, name
    assert not any(value.any() for state in moments for value in state.values())
    assert_close(dict(agent.named_buffers()), buffers, rtol=0, atol=0)
    assert torch.get_rng_state().equal(random_state)


def test_the_target_network_and_each_reset_get_their_own_draw():
    agent, drawn = Pairing("bbf", SMALL).agent, []
    for updates in (1, 2):
        reset(agent, updates)
        drawn += [one.head.advantage.hidden.weight.detach().clone() for one in agent.networks]
    assert len({one.sum().item() for one in drawn}) == 4
    bound = (6 / sum(drawn[0].shape)) ** 0.5  # Xavier's
    assert all(0.99 * bound < one.abs().max() <= bound for one in drawn)


@pytest.mark.parametrize("frozen", [False, True])
def test_any_other_copy_stays_a_copy(frozen):
    agent = Pairing("curl", {"resets": {}}).agent
    before = weights(agent)["policy.encoder.convolutions.0.weight"]
    if frozen:
        agent.freeze_encoders()
    reset(agent, updates=1)
    first_layers = [x for k, x in weights(agent).items() if k.endswith("convolutions.0.weight")]
    assert len(first_layers) == 3  # the policy's, the target's and that of CURL's keys
    assert all(one.equal(first_layers[0]) for one in first_layers)
    assert first_layers[0].equal(before) == frozen


def test_ppo_learns_only_from_rollouts_of_the_weights_that_it_has(train):
    settings = {"resets.every": 12, "env.frame_size": 36, "agent.learning_rate": 0.003}
    run = train("ppo", steps=256, eval_episodes=1, settings=settings | {"precision": "fp32"})
    lines = [line for line in read_metrics(run.directory) if "ppo/initial_kl" in line]
    assert [line["schedule/updates_since_reset"] for line in lines] == [0, 6, 0, 6]
    assert max(line["ppo/initial_kl"] for line in lines) < 1e-9


def across_a_reset(**parts):
    run = Pairing("bbf", SMALL | {"agent.n_step": "linear 3 to 1 over 2 updates after each reset"})
    path, metrics = FastPath(run.agent, **parts), []
    for update in range(4):
        if update == 2:
            reset(run.agent, update)
        run.agent.follow_schedules(steps=0, updates=update, reset_at=update // 2 * 2)
        metrics.append(run.update())
    assert path.take_notices() == ()
    return metrics, run.agent.state_dict()


def test_one_recording_lasts_through_resets_and_annealing():
    tape = Tape()
    assert_close(across_a_reset(recorder=tape), across_a_reset(), rtol=0, atol=0)
    assert tape.replays > 4 * tape.recordings == 4


@pytest.mark.slow
@pytest.mark.usefixtures("compiled_kernels")
def test_a_compiled_loss_does_too():
    """Compiling again would raise a notice."""
    assert_close(across_a_reset(compiler=partial(compiled, backend="eager")), across_a_reset())


def test_resets_and_annealing_go_on_after_a_resume(train, monkeypatch):
    made = []
    monkeypatch.setattr(
        "rl_learner.learner.reset",
        lambda agent, updates: made.append(updates) or resets.reset(agent, updates),
    )
    settings = {"agent.type": "own_agents:Counting", "env.frame_size": SIZE, "log_every": 1}
    settings |= {"replay.warmup_steps": 22, "resets.every": 4}  # its own phase ends at step 32
    settings |= {"agent.n_step": "linear 4 to 1 over 3 updates after each reset"}

    def stop_between_two_resets(event):
        if event.steps == 38:
            event.stop()

    experiment = {"env": "scripted:Long-v0", "steps": 46, "eval_episodes": 1, "settings": settings}
    run = train(**experiment, on_log=stop_between_two_resets)
    assert 36 < run.summary["steps"] < 40
    run = rl_cluster.resume(run.directory, **HERE)

    assert made == [4, 8]  # at steps 36 and 40; no whole interval follows 44
    lines = [line for line in read_metrics(run.directory) if "seen/gap" in line]
    # The resume ends an episode, which shortens a few returns.
    assert [math.ceil(line["seen/gap"]) for line in lines] == [4, 3, 2, 1] * 3 + [1, 1]
    assert [line["schedule/updates_since_reset"] for line in lines] == [0, 1, 2, 3] * 3 + [4, 5]


@pytest.mark.parametrize("part", ["encoder", "all"])
def test_a_frozen_encoder_outlasts_resets_and_the_targets_average(train, part):
    settings = SMALL | {"replay.warmup_steps": 20, "resets.every": 8, "objectives.spr": None}
    experiment = {"steps": 32, "eval_episodes": 1}
    source = train("bbf", **experiment, settings=settings).directory
    settings |= {"init": {"run": source, "part": part, "frozen": True}}
    frozen = train("bbf", **experiment, seed=1, settings=settings).directory
    before, after = (load_newest(x / "checkpoints").arrays("networks") for x in (source, frozen))
    for name in (name for name in before if name.startswith("policy.encoder.")):
        assert (after[name] == before[name]).all()
        assert (after[name.replace("policy", "online")] == before[name]).all()


@pytest.mark.parametrize(("first", "left_out"), [(30_000, [36_000]), (40_000, []), (10_000, [])])
def test_an_extended_run_records_the_reset_that_it_had_no_room_for(first, left_out):
    settings = {"env": "Pong", "steps_per_round": 50}
    short, long = (resolve("bbf", settings=settings | {"steps": x}) for x in (first, 100_000))
    extended = long.with_schedules_of(short)
    assert departures(extended).get("resets.left_out", []) == left_out
    assert reset_steps(extended) == [20_000, 40_000, 60_000, 80_000][len(left_out) :]


def test_a_learning_rate_may_fall_to_0_only_where_a_reset_revives_it():
    rate = {"agent.learning_rate": "linear 1e-3 to 0 over 40k updates after each reset"}
    assert resolve("bbf", settings={"env": "Pong"} | rate).steps == 100_000
    with pytest.raises(ConfigError, match="would learn nothing"):
        resolve("bbf", settings={"env": "Pong", "steps": 70_000} | rate)


def test_switching_resets_off_counts_as_a_departure():
    assert departures(resolve("bbf", settings={"env": "Pong", "resets": None})) == {"resets": None}


@pytest.mark.parametrize(
    ("recipe", "env", "key", "value", "cause"),
    [
        ("bbf", "Pong", "agent.discount", "asymptotic 0.9 to 1 over 9 updates", "below 1"),
        ("bbf", "Pong", "agent.n_step", "linear 3 to 1 over 9 steps after each reset", "updates"),
        ("psrl", "Pong", "agent.act_with_target", True, "agent.target_rate=0.005"),
        ("psrl", "Pong", "encoder.impala_width", 2, "is not impala"),
        ("drqv2", "Reach", "agent.noise", "linear 1 to 0 over 9 updates", "in steps"),
    ],
)
def test_parts_that_cannot_work_are_refused(recipe, env, key, value, cause):
    with pytest.raises(ConfigError, match=cause):
        resolve(recipe, settings={"env": env, key: value})
