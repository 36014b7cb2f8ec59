"""Emulators that allow one instance, end the process, or write to its standard output."""

import json
import signal
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from conftest import run_command
from rl_cluster.faults.errors import Fault
from rl_cluster.runtimes.inline import inline_runtime
from rl_repr import ConfigError
from rl_repr.envs import EnvConfig, make_env
from rl_repr.envs.custom.isolation import IsolatedEnv, open_env
from rl_repr.envs.exits import Exited
from unusual import Loose, Showing, register

SMALL = {"steps": 40, "replay.warmup_steps": 30, "env.frame_size": 36}


def children():
    return set(psutil.Process().children())


@pytest.mark.slow
def test_one_instance_in_a_process_trains_and_scores_as_any_other_would(train):
    before = children()
    single, usual = (
        train(env=env, settings=SMALL | {"eval.envs": 1})
        for env in ("emulators:Single-v0", "unusual:Global-v0")
    )
    for entry in ("weights_sha256", "restarts"):
        assert single.summary[entry] == usual.summary[entry]
    assert single.summary["score"]["returns"] == usual.summary["score"]["returns"]
    assert children() <= before


@pytest.mark.slow
def test_an_isolated_emulators_faults_come_back_with_their_cause():
    with closing(open_env(EnvConfig(id="emulators:Single-v0"))) as here:
        there = open_env(EnvConfig(id="emulators:Single-v0"))
        assert isinstance(there, IsolatedEnv)
        np.testing.assert_equal(there.reset(1), here.reset(1))
        np.testing.assert_equal(there.render(), here.render())
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        there.step(2)
    with pytest.raises(Exited, match=r"sys\.exit\(\) at line \d+ of .*emulators\.py"):
        there.step(3)
    with pytest.raises(ChildProcessError, match="ended with status 0"):
        there.step(4)
    there.close()


def test_one_instance_on_a_machine_is_refused_before_training(train):
    with pytest.raises(ConfigError, match=r"(?s)FileExistsError.*not a second time"):
        train(env="emulators:Locking-v0", out="run")
    assert not list(Path().iterdir())


def test_an_exit_in_a_step_fails_the_run_and_the_evaluation(monkeypatch, cli, train):
    finished = train(env=register(monkeypatch, Showing, max_episode_steps=40), settings=SMALL)
    env = register(monkeypatch, lambda: Loose(lambda *_: sys.exit(0), since=20))
    trained = cli("train", "der", "--env", env, "--preset", "smoke", "--inline", "--out", "run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["restarts"]) == ("failed", 0)
    # `sys.exit` with a text prints it, and exits with status 1.
    for said in (trained.returncode, summary["error"], cli("eval", finished.directory).returncode):
        assert f"The step of {env} called sys.exit(0)" in said


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_an_early_exit_is_refused_before_training(monkeypatch, train, method):
    monkeypatch.setattr("rl_repr.envs.custom.isolation._opened", set())
    monkeypatch.setattr(Showing, method, lambda *_, **__: sys.exit())
    with pytest.raises(ConfigError, match=r"called sys\.exit\(\) at line"):
        train(env=register(monkeypatch, Showing))


def test_an_exit_at_import_is_refused(train):
    Path("leaving.py").write_text("raise SystemExit(0)")
    with pytest.raises(ConfigError, match=r"Its module called sys\.exit\(0\) at line 1"):
        train(env="leaving:Any-v0")


def test_an_exit_in_close_only_closes_and_sigterm_passes(monkeypatch):
    monkeypatch.setattr(Showing, "close", lambda _: sys.exit())
    terminated = register(monkeypatch, lambda: Loose(lambda *_: sys.exit(128 + signal.SIGTERM)))
    env = make_env(EnvConfig(id=terminated))
    env.reset(0)
    with pytest.raises(SystemExit, match="143"):
        env.step(0)
    env.close()


def test_an_exit_in_any_other_role_is_a_fault():
    with inline_runtime() as runtime, pytest.raises(Fault, match=r"The learner called sys\.exit"):
        runtime.spawn("learner", sys.exit).process().result()


@pytest.mark.slow
def test_nothing_but_json_reaches_standard_output(train, monkeypatch):
    monkeypatch.setattr("emulators.Noisy.__init__", Showing.__init__)
    monkeypatch.setattr("emulators.Noisy.step", Showing.step)
    run = train(env="emulators:Noisy-v0", settings=SMALL)
    done = run_command("eval", run.directory, "--json")
    assert json.loads(done.stdout)["returns"] == run.summary["score"]["returns"]
    noises = {"written", "buffered", "printed", "at exit", "natively at exit"}
    assert noises <= set(done.stderr.splitlines())
