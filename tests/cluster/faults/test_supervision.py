"""Workers that die, freeze, raise or are merely slow."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rl_cluster
from conftest import read_metrics
from processes import checkpoints, role, running, summary, survivors, wait_until
from rl_cluster.faults.errors import Fault, WorkerLost
from rl_cluster.faults.supervision import Supervisor
from rl_cluster.faults.watch import POLL_SECONDS, Heartbeat, Watch
from rl_repr.envs.custom.dry_run import LEAST_STEPS
from rl_repr.errors import BadData
from rl_repr.runs.checkpoint import Checkpoint
from stored_runs import HERE

CUED = {"env": "faulty:Cued-v0", "out": "run", "checkpoint_every": 20}
SPOILER = {"objectives.spoiler.type": "faulty:Spoiler", "env.frame_size": 36}


def seconds_until_verdict(watch, heartbeats):
    for polls, heartbeat in enumerate(heartbeats, 1):
        if verdict := watch.poll(heartbeat):
            return polls * POLL_SECONDS, verdict
    return None


def test_a_silent_worker_is_frozen_after_the_patience_and_an_idle_one_stuck_after_ten_times():
    assert seconds_until_verdict(Watch(30), [Heartbeat(7, 7)] * 999) == (31, "was frozen for 30 s")
    idle = [Heartbeat(beats, 7) for beats in range(999)]
    assert seconds_until_verdict(Watch(30), idle) == (301, "made no progress for 300 s")
    assert seconds_until_verdict(Watch(30), [None] * 999)[1] == "did not start within 300 s"


def test_a_call_may_take_for_ever_while_it_advances_and_slow_steps_stretch_the_deadline():
    watch, polls_a_step = Watch(1), int(8 / POLL_SECONDS)
    slow = [Heartbeat(beats, beats // polls_a_step) for beats in range(100 * polls_a_step + 1)]
    assert seconds_until_verdict(watch, slow) is None
    stuck = [Heartbeat(beats, 100) for beats in range(999)]
    assert seconds_until_verdict(watch, stuck)[0] == pytest.approx(80, abs=5)


def test_lost_workers_end_a_run_only_if_it_gets_no_further():
    supervisor, lost = Supervisor(), Fault("learner", WorkerLost("Its process died."))
    for steps in range(20):
        supervisor.reached(steps)
        supervisor.allow(lost)
    for _ in range(4):
        supervisor.reached(10)
        supervisor.allow(lost)
    with pytest.raises(WorkerLost, match="The learner was lost 6 times"):
        supervisor.allow(lost)
    for index in range(64):  # as when one node goes
        supervisor.allow(Fault(f"collector {index}", lost.error))


@pytest.mark.slow
def test_collectors_are_replaced_and_a_lost_shard_rolls_the_run_back():
    Path("slow").touch()
    flags = "--envs 2 --collectors 2 --steps 600 --patience 6 lag=1 replay.warmup_steps=50"
    with running(f"der --env faulty:Cued-v0 {flags} --checkpoint-every 100") as process:
        harmed = []
        for restarts, (steps, name, harm) in enumerate(
            [(20, "collector 0", "kill"), (70, "collector 1", "suspend"), (130, "shard 0", "kill")],
            1,
        ):
            wait_until(lambda steps=steps: summary()["steps"] >= steps, process)
            harmed += process.children(recursive=True)
            getattr(role(name), harm)()
            wait_until(lambda restarts=restarts: summary()["restarts"] == restarts, process)
            assert (
                survivors([one for one in harmed if one.is_running() and one.status() == "stopped"])
                == []
            )
        Path("slow").unlink()
        assert process.wait() == 0
    assert survivors(harmed) == []

    first, second, third = summary()["faults"]
    assert (first["worker"], first["cause"], first["steps_lost"]) == (
        "collector 0",
        "Its process died.",
        0,
    )
    assert (second["worker"], second["steps_lost"]) == ("collector 1", 0)
    assert "frozen" in second["cause"]
    assert third["worker"] == "learner"  # whose process holds a local run's shards
    assert third["steps_lost"] == third["updates_lost"] == third["steps"] % 100 > 0
    assert (summary()["status"], summary()["steps"], summary()["updates"]) == ("finished", 600, 550)
    lines = read_metrics(Path("run"))[:-1]
    assert [line["steps"] for line in lines] == list(range(10, 601, 10))
    assert max(line["weight_lag"] for line in lines) == 1


@pytest.mark.slow
def test_collectors_wait_for_a_slow_learner_whose_nan_then_stops_the_run():
    Path("slow-updates").touch()
    flags = "steps_per_round=5 lag=2 replay.warmup_steps=20 objectives.spoiler.type=faulty:Spoiler"
    with running(f"der --env faulty:Cued-v0 --steps 1e6 --checkpoint-every 25 {flags}") as process:
        leads = []
        while summary()["steps"] < 60:
            wait_until(Path("updated").exists, process)
            played = Path("played").stat().st_size - LEAST_STEPS  # less the trial at start-up
            leads.append(played - 20 - Path("updated").stat().st_size)
        Path("nan-loss").touch()
        assert process.wait() == 1
    assert 10 < max(leads) <= (2 + 1) * 5
    assert "Error: Training diverged" in Path("errors.txt").read_text()
    assert (summary()["status"], summary()["restarts"]) == ("failed", 0)
    saved = Checkpoint(checkpoints()[-1])
    assert all(
        np.isfinite(x).all()
        for name in ("networks", "learner")
        for x in saved.arrays(name).values()
    )

    for cue in ("nan-loss", "slow-updates"):
        Path(cue).unlink()
    assert rl_cluster.resume("run", steps=100, **HERE).summary["updates"] == 80


@pytest.mark.parametrize(
    ("cue", "worker", "cause", "lost"),
    [
        ("raise-once", "collector 0", "ZeroDivisionError: the simulator fell over", 0),
        pytest.param(
            "hang-once", "collector 0", "It made no progress for 10 s.", 0, marks=pytest.mark.slow
        ),
        ("learner-raises-once", "learner", "MemoryError: out of memory", 10),
    ],
)
def test_an_inline_run_outlives_a_passing_fault(train, cue, worker, cause, lost):
    Path(cue).touch()
    summary = train(**CUED, steps=240, patience=1, settings=SPOILER).summary
    assert (summary["steps"], summary["updates"], summary["restarts"]) == (240, 40, 1)
    (fault,) = summary["faults"]
    assert (fault["worker"], fault["cause"], fault["steps_lost"]) == (worker, cause, lost)


def test_an_evaluator_that_fails_starts_over(train):
    Path("raise-once").touch()
    arguments = {"steps": 5, "eval_episodes": 2, "settings": {"eval.envs": 1}}
    summary = train(**CUED, **arguments).summary
    assert [fault["worker"] for fault in summary["faults"]] == ["evaluator"]
    assert summary["score"] == rl_cluster.evaluate("run", quiet=True)


def test_a_fault_that_repeats_ends_the_run_although_it_advances(train):
    Path("raise").touch()
    with pytest.raises(ZeroDivisionError) as raised:
        train(**CUED)
    assert raised.traceback[-1].path.name == "faulty.py"
    assert (summary()["status"], summary()["steps"]) == ("failed", 3 * 49)
    # Each error comes back once in the same game, and is then escaped by a new one.
    assert [fault["steps"] for fault in summary()["faults"]] == [49, 49, 98, 98]
    assert ["new episodes began" in notice for notice in summary()["notices"]] == [True, True]


@pytest.mark.parametrize(
    ("cue", "cause"), [("infinite-reward", "reward of inf"), ("nan-frame", "pixels from nan")]
)
def test_a_non_finite_reward_or_frame_stops_the_run_at_once(train, cue, cause):
    Path(cue).touch()
    with pytest.raises(BadData, match=cause):
        train(**CUED)
    assert (summary()["restarts"], summary()["checkpoint"]["steps"]) == (0, 40)


def test_weights_that_are_not_finite_are_never_saved(train, monkeypatch):
    monkeypatch.setattr(
        "faulty.Spoiler.after_update",
        lambda self: self.host.head.value.output.bias.data.fill_(np.inf),
    )
    with pytest.raises(FloatingPointError, match=r"value\.output\.bias is not finite"):
        train(**CUED, steps=201, settings=SPOILER)
    assert Checkpoint(checkpoints()[-1]).state["steps"] == 200


@pytest.mark.slow
def test_a_short_chaos():
    """Nine faults are one of each kind."""
    script = Path(__file__).parents[3] / "scripts/chaos.py"
    command = [sys.executable, script, "--faults", "9", "--runs", "rainbow-atari"]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    assert result.returncode == 0
    assert json.loads(result.stdout)["faults"] == 9
