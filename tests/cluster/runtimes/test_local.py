"""The default runtime: its processes, their shared memory, and what runs beside training."""

import multiprocessing
import os
import pickle
import signal
import socket
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import rl_cluster
from conftest import read_metrics
from processes import checkpoints, running, summary, survivors, wait_until
from rl_cluster.faults.errors import Fault
from rl_cluster.runtimes import local
from rl_cluster.runtimes.channel import Channel, Parcel
from rl_repr.compute.generators import GlobalGenerators
from rl_repr.runs.checkpoint import Checkpoint, steps_of
from rl_repr.runs.metrics import MetricsLog
from stored_runs import HERE


def test_large_arrays_cross_in_shared_memory_which_is_freed_with_its_last_holder():
    ours, theirs = map(Channel, socket.socketpair())
    before = psutil.Process().num_fds()
    sent = {"odd": np.ones(2**16 + 1, np.uint8), "large": np.arange(2.0**18), "small": np.arange(3)}
    ours.send("label", Parcel.of(sent), Parcel.of(None))  # 2 MB would not fit in the socket

    label, (parcel, nothing) = theirs.receive()
    received = parcel.open()
    del parcel

    np.testing.assert_equal((label, received, nothing.open()), ("label", sent, None))
    assert (received["large"].flags.aligned, received["large"].flags.writeable) == (True, False)
    del received
    assert psutil.Process().num_fds() <= before
    ours.hang_up()
    with pytest.raises(EOFError):
        theirs.receive()


@pytest.mark.parametrize(
    ("detail", "kind"), [("plain", KeyError), (threading.Lock(), RuntimeError)], ids=["", "lock"]
)
def test_an_error_crosses_with_its_traceback_even_if_it_cannot_be_pickled(detail, kind):
    with pytest.raises(KeyError) as raised:
        raise KeyError(detail)
    fault = pickle.loads(pickle.dumps(Fault("collector 1", raised.value)))
    assert (fault.worker, type(fault.error)) == ("collector 1", kind)
    assert "raise KeyError(detail)" in str(fault.error.__cause__)


@pytest.mark.slow
@pytest.mark.parametrize("forks", [True, False], ids=["forked", "as on macOS"])
def test_a_workers_own_child_can_be_terminated_and_the_worker_ends_with_the_run(forks, monkeypatch):
    class Simulator:
        def start_and_end_a_server(self):
            context = multiprocessing.get_context("fork")
            ready = context.Event()
            server = context.Process(target=lambda: (ready.set(), time.sleep(60)))
            server.start()
            ready.wait()
            server.terminate()
            server.join(20)
            return server.exitcode

    monkeypatch.setattr(local, "_FORKS", forks)
    with local.local_runtime(patience=30) as runtime:
        worker = runtime.spawn("collector 0", Simulator)
        process = psutil.Process(worker.process().result()["pid"])
        assert worker.call("start_and_end_a_server").result() == -signal.SIGTERM
    assert survivors([process]) == []


def test_lines_that_wait_for_an_abandoned_evaluation_are_written_but_not_sent(tmp_path):
    with closing(MetricsLog(tmp_path)) as log:
        log.rewind_to(0, 0)
        log.listeners.append((sizes := []).append)
        log.add({"steps": 1})
        log.held = []
        log.add({"steps": 2})
        log.release_for_now()
    assert read_metrics(tmp_path) == [{"steps": 1}, {"steps": 2}]
    assert {*sizes, log.size} == {len('{"steps": 1}\n')}


def test_an_environment_cannot_reseed_the_gpu_of_a_learner_in_its_process(monkeypatch):
    gpu = torch.Generator().manual_seed(1)
    monkeypatch.setattr(torch.cuda, "default_generators", (gpu,))
    with GlobalGenerators(0, "an environment"):
        gpu.manual_seed(2)  # as `torch.manual_seed` does
    assert gpu.initial_seed() == 1


@pytest.mark.slow
def test_roles_that_take_turns_share_a_process_and_outlast_a_sigterm_to_the_whole_job():
    with running("der --env Catch --steps 1e6 replay.warmup_steps=50") as run:
        wait_until(lambda: summary()["steps"] >= 70, run)
        workers = run.children(recursive=True)
        assert [one.net_connections() for one in workers] == [[], [], []]
        for process in (*workers, run):
            process.terminate()
        assert run.wait() == 128 + signal.SIGTERM
    assert survivors(workers) == []
    pids = {name: role["pid"] for name, role in summary()["placement"]["roles"].items()}
    assert pids["learner"] == pids["shard 0"] == pids["collector 0"] != pids["evaluator"]
    assert (summary()["restarts"], steps_of(checkpoints()[-1])) == (0, summary()["steps"])


@pytest.mark.slow
def test_a_simulator_that_ends_its_process_takes_the_learner_along_only_once(train):
    Path("crash").touch()
    run = train(env="faulty:Cued-v0", steps=90, checkpoint_every=20, inline=False).summary
    faults = [(fault["worker"], fault["cause"]) for fault in run["faults"]]
    assert faults == [("learner", "Its process died."), *[("collector 0", "Its process died.")] * 3]
    # The same game crashes it at the same step, until the run gives up on that game.
    assert {(fault["steps"], fault["steps_lost"]) for fault in run["faults"][1:]} == {(49, 0)}
    assert ["new episodes began at step 49" in notice for notice in run["notices"]] == [True]
    assert (run["status"], run["steps"]) == ("finished", 90)


@pytest.mark.slow
def test_training_goes_on_beside_an_evaluation_which_a_checkpoint_keeps(train):
    settings = {"replay.warmup_steps": 20, "env.frame_size": 36, "log_every": 10}
    settings["replay.beta_steps"] = 400
    Path("hold-evaluator").touch()
    flags = "--steps 400 --eval-every 100 --checkpoint-every 150 replay.warmup_steps=20"
    with running(f"der --env faulty:Cued-v0 {flags} --eval-episodes 3") as run:
        wait_until(lambda: summary()["steps"] == 200, run)  # where the next must wait for it
        run.terminate()
        assert run.wait() == 128 + signal.SIGTERM
    Path("hold-evaluator").unlink()
    assert Checkpoint(checkpoints()[-1]).state["evaluation"]["totals"]["steps"] == 100

    resumed = rl_cluster.resume("run", steps=201, **HERE)

    arguments = {"eval_every": 100, "eval_episodes": 3, "settings": settings}
    plain = train(env="faulty:Cued-v0", steps=201, **arguments)
    ours, theirs = (
        [line | {"steps_per_second": 0} for line in read_metrics(one.directory)[:-2]]
        for one in (resumed, plain)
    )
    assert ours == theirs
    assert [line["steps"] for line in ours if "eval/mean" in line] == [100, 200]
    assert not Path("run/metrics-lost.jsonl").exists()


@pytest.mark.slow
def test_a_failed_evaluation_starts_over_beside_training(train):
    Path("evaluator-crashes-once").touch()
    arguments = {"env": "faulty:Cued-v0", "steps": 230, "eval_every": 210, "eval_episodes": 3}
    beside, inline = train(**arguments, inline=False), train(**arguments)
    assert [fault["worker"] for fault in beside.summary["faults"]] == ["evaluator"]
    assert beside.summary["best"] == inline.summary["best"]
    assert beside.summary["placement"]["roles"]["learner"]["pid"] != os.getpid()
