"""`--learners`: real processes on gloo, against one learner on the same batches."""

import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

import rl_cluster
from conftest import read_metrics
from processes import role, running, summary, survivors, wait_until
from rl_repr import ConfigError
from rl_repr.runs.checkpoint import Checkpoint, newest_first

slow, long = pytest.mark.slow, pytest.mark.long

# One round holds all 20 updates, so that rounding cannot change an action, and with it the data.
ONE_ROUND = {"replay.warmup_steps": 100, "steps_per_round": 120, "steps": 120}
ONE_ROUND |= {"agent.updates_per_step": 1}
EVERY_OBJECTIVE = {f"objectives.{name}": {} for name in ("spr", "curl", "alignment", "autoencoder")}
EVERY_OBJECTIVE |= {"objectives.own.type": "whole_batch:Decorrelation", "encoder.dropout": 0.1}
EVERY_OBJECTIVE |= {"env.frame_size": 44}
ROLLOUT = {"envs": 2, "steps_per_round": 32, "agent.batch_size": 16, "agent.epochs": 5}
LSTM = {"agent.recurrent": "lstm", "agent.sequence_length": 4}
CASES = {
    "rainbow, with every objective": ("psrl", "Catch", ONE_ROUND | EVERY_OBJECTIVE),
    "sac": ("drq", "Reach", ONE_ROUND | {"objectives.curl.form": "control"}),
    "tempal": ("tempal", "Catch", ROLLOUT | {"tempal.random_steps": 64, "steps": 128}),
    "dreamerv3": ("dreamerv3", "Catch", ONE_ROUND | {"agent.type": "narrow_bins:NarrowDreamerV3"}),
    "simple": ("simple", "Catch", {}),
    "dreamer": ("dreamer", "Reach", ONE_ROUND | {"agent.pretraining_updates": 0}),
    "planet": ("planet", "Reach", ONE_ROUND | {"agent.pretraining_updates": 0}),
    "drqv2": ("drqv2", "Reach", ONE_ROUND),
    "ppo, with an LSTM": ("ppo", "Catch", ROLLOUT | LSTM | {"steps": 64}),
    "bbf, across a reset": ("bbf", "Catch", ONE_ROUND | {"resets.every": 10}),
    "a user's encoder": ("der", "Catch", ONE_ROUND | {"encoder.type": "whole_batch:Centring"}),
    "dqn on states": ("dqn", "CartPole-v1", ONE_ROUND),
}
IN_CI = list(CASES)[:5]


def first_and_last(run):
    saved = newest_first(run.directory / "checkpoints")
    return [Checkpoint(path).arrays("networks") for path in (saved[-1], saved[0])]


def distance(ours, theirs):
    return np.sqrt(sum(np.square(ours[x] - theirs[x].astype(float)).sum() for x in ours))


@slow
@pytest.mark.parametrize("case", [x if x in IN_CI else pytest.param(x, marks=long) for x in CASES])
def test_two_learners_make_the_updates_that_one_makes(train, case):
    recipe, env, settings = CASES[case]
    settings = settings | {"precision": "fp32", "checkpoint.keep": 99, "eval.episodes": 1}
    one = train(recipe, env=env, settings=settings)
    two = train(recipe, env=env, settings=settings, inline=False, learners=2)

    (start, expected), (_, found) = first_and_last(one), first_and_last(two)
    trained = [name for name in start if name.endswith(("weight", "bias"))]
    gap, moved = (distance({x: expected[x] for x in trained}, other) for other in (found, start))
    print(f"{case}: {one.summary['updates']} updates, gap {gap / moved:.1e} of the way moved")
    assert one.summary["updates"] >= 20 or recipe == "simple"  # whose phases make its updates
    assert gap < 0.01 * moved
    for name in start.keys() - trained:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-2, atol=1e-3, err_msg=name)
    for ours, theirs in zip(*(read_metrics(x.directory)[:-1] for x in (two, one)), strict=True):
        ours["steps_per_second"] = theirs["steps_per_second"] = 0
        assert ours == pytest.approx(theirs, rel=1e-2, abs=1e-3)
    masses = (
        Checkpoint(newest_first(x.directory / "checkpoints")[0]).arrays("learner")
        for x in (two, one)
    )
    np.testing.assert_allclose(*(x.get("index/masses", 0) for x in masses), rtol=1e-2)


@slow
def test_a_lost_learner_is_recovered_and_changes_no_weight():
    Path("slow").touch()
    command = "der --env faulty:Cued-v0 --learners 2 --steps 180 --checkpoint-every 40 --patience 4"
    with running(f"{command} replay.warmup_steps=40") as process:
        for restarts, harm in enumerate([signal.SIGKILL, signal.SIGSTOP], 1):
            wait_until(lambda restarts=restarts: summary()["steps"] >= 50 * restarts, process)
            workers = process.children(recursive=True)
            listening = [
                x for one in workers for x in one.net_connections() if x.status == "LISTEN"
            ]
            assert {one.laddr.ip for one in listening} <= {"127.0.0.1"}
            role("learner 1").send_signal(harm)
            wait_until(lambda restarts=restarts: summary()["restarts"] == restarts, process)
        Path("slow").unlink()
        assert process.wait() == 0
    assert survivors(workers) == []
    assert [fault["worker"] for fault in summary()["faults"]] == ["learner 1"] * 2

    calm = rl_cluster.train("run/config.yaml", out="calm", learners=2, threads=1, quiet=True)
    assert summary()["weights_sha256"] == calm.summary["weights_sha256"]


@slow
@long
def test_two_learners_learn_catch(train):
    run = train(preset="cpu", steps=5000, eval_episodes=20, inline=False, learners=2)
    print(f"two learners: {run.summary['score']['mean']}")
    assert run.summary["score"]["mean"] >= 9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"learners": 3}, r"equal shares of agent.batch_size \(8\)"),
        ({"learners": 2, "inline": True}, "--inline has one process"),
        ({"learners": 2, "runs_per_gpu": 2}, "GPU to itself"),
    ],
)
def test_what_cannot_be_shared_is_refused_before_any_worker_starts(train, arguments, cause):
    before = psutil.Process().children()
    with pytest.raises(ConfigError, match=cause):
        train(**{"inline": False, "out": "run"} | arguments)
    assert (psutil.Process().children(), Path("run").exists()) == (before, False)
