"""Real signals to real runs: Ctrl-C, a scheduler's, a closed terminal's, and a full disk."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

import rl_cluster
from conftest import RL_REPR, read_metrics
from processes import checkpoints, role, running, summary, survivors, wait_until
from rl_repr import ConfigError
from rl_repr.runs.checkpoint import Checkpoint
from stored_runs import HERE, stored

pytestmark = pytest.mark.slow

ENDLESS = "--steps 1e6 replay.warmup_steps=50"


def steps_of_optimizers(checkpoint):
    """For each optimiser, the steps that it has taken."""
    arrays = checkpoint.arrays("learner").items()
    return {name.split("/")[1]: array.item() for name, array in arrays if name.endswith("/step")}


def test_sigterm_saves_everything_and_a_resume_goes_on_from_there():
    with running(f"curl --env Reach --inline {ENDLESS}") as process:
        wait_until(lambda: summary()["steps"] >= 70, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    stop, before = summary()["steps"], Checkpoint(checkpoints()[-1])
    assert (summary()["status"], before.state["steps"]) == ("stopped", stop)
    assert "rl-repr resume run" in Path("errors.txt").read_text()
    assert rl_cluster.evaluate("run", quiet=True)["checkpoint"] == "unfinished"

    rl_cluster.resume("run", steps=stop + 2, **HERE)

    after, updates = Checkpoint(checkpoints()[-1]), stop + 2 - 50
    halves = dict.fromkeys(("actor", "temperature"), (updates + 1) // 2)
    assert steps_of_optimizers(after) == halves | {"critic": updates, "objectives.curl": updates}
    old, new = before.arrays("networks"), after.arrays("networks")
    # Two steps of Adam at 10⁻³, for each of two optimisers, move nothing far.
    [count] = (name for name in old if name.endswith("scale.count"))
    assert old[count] < new[count] <= old[count] + 2 * 8  # the rewards of two batches
    assert 0 < max(abs(new[name] - old[name]).max() for name in old.keys() - {count}) < 0.02
    assert 0 < abs(new["log_temperature"] - old["log_temperature"]) < 3e-4
    assert (stored(after)[0].frames[:stop] == stored(before)[0].frames).all()


def test_ctrl_c_saves_leaves_no_worker_and_resumes_inline_with_its_priorities():
    with running(f"der --env Catch --envs 2 --shards 2 --collectors 2 lag=2 {ENDLESS}") as process:
        wait_until(lambda: summary()["steps"] >= 100, process)
        for command in (
            rl_cluster.resume,
            lambda out, **_: rl_cluster.train("der", env="Catch", out=out),
        ):
            with pytest.raises(ConfigError, match=r"Another process is running|not an empty"):
                command("run", **HERE)
        workers = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait() == 130
    assert survivors(workers) == []
    assert "Traceback" not in Path("errors.txt").read_text()
    stop, before = summary()["steps"], Checkpoint(checkpoints()[-1]).arrays("learner")
    assert summary()["updates"] == stop - 50

    rl_cluster.resume("run", steps=stop + 1, **HERE)

    old, new = (
        before["index/masses"],
        Checkpoint(checkpoints()[-1]).arrays("learner")["index/masses"],
    )
    assert len(set(old)) > 40
    # Each environment's slots, of which the smaller budget has fewer.
    new = new.reshape(2, -1)
    old = old.reshape(2, -1)[:, : new.shape[1]]
    assert 0 < (old != new).sum() <= 8 + 1  # one batch, and the step that became whole


@pytest.mark.parametrize(
    ("placement", "number"), [("--address local", signal.SIGTERM), ("", signal.SIGUSR1)]
)
def test_a_signal_to_every_process_of_the_job_saves_the_current_step(placement, number):
    with running(f"der --env Catch --envs 2 --collectors 2 {placement} {ENDLESS}") as process:
        seen = wait_until(lambda: summary()["steps"] >= 70 and summary()["steps"], process)
        workers = process.children(recursive=True)
        for one in workers:
            with suppress(psutil.NoSuchProcess):
                one.send_signal(number)
        os.killpg(process.pid, number)
        assert process.wait() == 128 + number
    assert survivors(workers) == []
    assert (summary()["status"], summary()["restarts"]) == ("stopped", 0)
    assert Checkpoint(checkpoints()[-1]).state["steps"] == summary()["steps"] >= seen


@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_saves_the_current_step_unless_the_run_is_to_outlast_it(nohup):
    ours, theirs = os.openpty()
    command = "train der --env faulty:Chatty-v0 --preset smoke --out run --threads 1 log_every=10"
    shell = f"exec {RL_REPR} {command} {ENDLESS} env.frame_size=36"
    # The tests themselves may be running under nohup.
    prepare = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    process = psutil.Popen(["setsid", "--ctty", "sh", "-c", shell], preexec_fn=prepare, **terminal)
    os.close(theirs)
    try:
        while summary()["steps"] < 70:
            os.read(ours, 4096)
        os.close(ours)
        if nohup:
            closed_at = summary()["steps"]
            wait_until(lambda: summary()["steps"] > closed_at + 100 or process.poll())
            process.terminate()
        assert process.wait() == 128 + (signal.SIGTERM if nohup else signal.SIGHUP)
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert (summary()["status"], summary()["restarts"]) == ("stopped", 0)
    assert Checkpoint(checkpoints()[-1]).state["steps"] == summary()["steps"]


def test_a_driver_killed_while_saving_leaves_no_worker_and_a_whole_checkpoint():
    draft = Path("run/checkpoints/.draft/state.json")
    with running(f"der --env Catch --checkpoint-every 20 {ENDLESS}") as process:
        wait_until(lambda: summary()["steps"] >= 100, process)
        while True:
            wait_until(draft.exists, process)
            process.suspend()
            wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
            if draft.exists() and not draft.with_name("manifest.json").exists():
                break
            process.resume()
        workers = process.children(recursive=True)
        role("collector 0").suspend()  # it cannot even notice
        process.kill()
    assert len(workers) == 3
    assert survivors(workers) == []
    saved = Checkpoint(checkpoints()[-1]).state["steps"]

    run = rl_cluster.resume("run", steps=saved + 30, **HERE)

    (resumed,) = run.summary["resumes"]
    assert resumed["steps"] == saved
    assert 20 <= resumed["steps_lost"] <= 40  # training goes on while a checkpoint is written
    assert [line["steps"] for line in read_metrics(run.directory)][:-1] == list(
        range(10, saved + 31, 10)
    )
    assert not draft.exists()


def test_a_signal_during_the_last_evaluation_loses_only_that():
    with running("der --env Catch --inline --steps 210 --eval-episodes 100000") as process:
        wait_until(lambda: summary().get("checkpoint", {}).get("steps") == 210, process)
        process.terminate()
        assert process.wait() == 143
    settings, digest = Path("run/config.yaml"), summary()["weights_sha256"]
    settings.write_text(settings.read_text().replace("episodes: 100000", "episodes: 3"))
    finished = rl_cluster.resume("run", **HERE).summary
    assert (finished["weights_sha256"], finished["score"]["episodes"]) == (digest, 3)


UNSHARE = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid()), "sh", "-c"]


def test_a_full_disk_stops_the_run_with_the_cause_and_the_last_checkpoint():
    Path("disk").mkdir()
    mount = "mount -t tmpfs -o size=2500k small disk"
    if not psutil.LINUX or subprocess.run([*UNSHARE, mount], check=False).returncode:
        pytest.skip("needs a mount namespace")
    train = f"{shlex.quote(str(RL_REPR))} train der --env Catch --preset smoke --inline --threads 1"
    train += " --out disk/run --checkpoint-every 70 checkpoint.keep=9 env.frame_size=36"
    script = f"{mount}; {train}; status=$?; cp -r disk/run run; exit $status"

    result = subprocess.run([*UNSHARE, script], capture_output=True, text=True, check=False)

    assert result.returncode == 1
    assert "No space left on device" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert Checkpoint(checkpoints()[-1]).state["steps"] > 0
    assert rl_cluster.resume("run", **HERE).summary["updates"] == 100
