"""`status` and `stop`, through a real Redis and through run directories."""

import json
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest
import redis

import rl_cluster
from processes import checkpoints, running, summary, wait_until
from rl_repr import ConfigError
from servers import free_port, needs, redis_server

PASSWORD = "hunter2/#@?"
ENDLESS = "der --env Catch --steps 1000000 --inline"


@pytest.fixture
def port(monkeypatch):
    port = free_port()
    monkeypatch.setenv("RL_REPR_REDIS_URL", f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}")
    return port


def listed(*directories):
    runs = rl_cluster.status(*directories)
    return runs[0] if runs else {"steps": 0, "score": None}


def advance(run, steps=100):
    goal = summary()["steps"] + steps
    wait_until(lambda: summary()["steps"] >= goal, run)


@pytest.mark.slow
@needs("redis-server")
def test_a_run_is_listed_outlives_its_redis_and_is_stopped_through_the_next(port, cli, monkeypatch):
    with ExitStack() as cleanup:
        with redis_server(port, PASSWORD) as server:
            run = cleanup.enter_context(running(ENDLESS))
            wait_until(lambda: listed()["score"] is not None, run)
            with monkeypatch.context() as elsewhere:
                elsewhere.chdir("/")
                (found,) = json.loads(cli("status", "--json").stdout)
            assert (found["status"], found["recipe"], found["budget"]) == ("running", "der", 10**6)
            assert found["directory"] == str(Path("run").resolve())
            assert min(found["steps"], found["steps_per_second"]) > 0
            assert 0 <= found["heartbeat_age"] < 30

            server.send_signal(signal.SIGSTOP)
            advance(run)
            server.kill()
        wait_until(lambda: "Cannot use Redis" in Path("errors.txt").read_text(), run)
        advance(run)
        gone = cli("status")
        assert (gone.returncode, f"Redis at 127.0.0.1:{port}" in gone.stderr) == (2, True)

        with redis_server(port, PASSWORD):
            wait_until(lambda: listed()["steps"], run)
            stopped = cli("stop", found["id"])
            assert (stopped.returncode, run.wait()) == (0, 143)
            assert f"{found['id']}  stopped" in stopped.stdout
            assert (summary()["status"], summary()["restarts"]) == ("stopped", 0)
            assert checkpoints()[-1].name == f"step-{summary()['steps']:012d}"

            # The request is still there, but it was for that start alone.
            resumed = rl_cluster.resume(
                "run", steps=summary()["steps"] + 150, inline=True, threads=1
            )
            assert (listed()["id"], listed()["status"]) == (found["id"], "finished")
            assert listed()["score"] == resumed.summary["score"]["mean"]

    files = [file for file in Path().rglob("*") if file.is_file()]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []
    assert "hunter2" not in gone.stderr


@needs("redis-server")
def test_a_wrong_password_costs_a_warning_and_changes_no_weight(port, train, capsys):
    with redis_server(port, "another"):
        run = train(quiet=False, steps=210)
        with pytest.raises(ConfigError, match="AuthenticationError") as refusal:
            rl_cluster.status()
    said = capsys.readouterr().err
    assert said.count("Cannot use Redis") == 1
    assert "hunter2" not in said + str(refusal.value)
    assert run.summary["weights_sha256"] == train(redis="", steps=210).summary["weights_sha256"]


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2#x@127.0.0.1:1",
        "redis://:2/hunter2@127.0.0.1:1",
        "redis://:hunter2?x@127.0.0.1:1",
        "redis://hunter2:1?x@127.0.0.1:1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1:1?typo=1",
        "hunter2@127.0.0.1:1",
        "http://:hunter2@127.0.0.1:1",
    ],
)
def test_a_malformed_url_is_refused_without_being_repeated(cli, url):
    for command in (["status"], ["train", "der", "--env", "Catch"]):
        result = cli(*command, "--redis", url)
        assert (result.returncode, "hunter2" in result.stderr) == (2, False)
        assert "redis://:PASSWORD@HOST:PORT" in result.stderr
    assert not Path("runs").exists()


@needs("redis-server")
def test_a_silent_run_is_lost_and_names_stay_text(port, train, cli):
    with redis_server(port, PASSWORD), redis.Redis("127.0.0.1", port, password=PASSWORD) as client:
        train(steps=4, out="[bold]a\x1b[2Jb")
        (key,) = client.keys()
        report = json.loads(client.get(key)) | {"status": "running", "steps_per_second": 50}
        client.set(key, json.dumps(report), ex=client.ttl(key) - 100)
        client.set("rl-repr:run:other", "not ours")

        (found,) = rl_cluster.status()
        assert (found["status"], found["steps_per_second"]) == ("lost", None)
        assert found["heartbeat_age"] >= 100
        assert cli("status").stdout.endswith("[bold]a?[2Jb\n")
        assert "Nothing is running" in cli("stop", found["id"]).stderr
        assert f"nearest is {found['id']}" in cli("stop", found["id"][:-1]).stderr


def test_without_redis_status_reads_directories(train, cli):
    finished = train(steps=4, out="runs/deep/finished").summary
    shutil.copytree("runs/deep/finished", "runs/older", ignore=shutil.ignore_patterns(".heartbeat"))
    shutil.copytree("runs/deep/finished", "runs/copy")
    Path("runs/foreign").mkdir()
    for name in ("summary.json", "config.yaml"):
        Path("runs/foreign", name).write_text("[]")
    Path("runs/copy").rename("scratch")
    Path("runs/copy").symlink_to("../scratch")
    Path("runs/deep/loop").symlink_to("..")
    runs = rl_cluster.status()
    assert [run["directory"] for run in runs] == ["runs/copy", "runs/deep/finished", "runs/older"]
    assert {(run["status"], run["steps"], run["budget"], run["score"]) for run in runs} == {
        ("finished", 4, 4, finished["score"]["mean"])
    }
    assert cli("status", "nowhere").returncode == cli("stop", "nowhere").returncode == 2


def test_a_run_whose_summary_cannot_be_read_is_listed_as_damaged(train, cli):
    whole = (train(steps=4, seed=7, out="runs/cut").directory / "summary.json").read_text()
    shutil.copytree("runs/cut", "runs/edited")
    shutil.copytree("runs/cut", "runs/older", ignore=shutil.ignore_patterns(".heartbeat"))
    Path("runs/cut/summary.json").write_text(whole[:100])
    Path("runs/edited/summary.json").write_text(json.dumps(json.loads(whole) | {"seed": "seven"}))
    Path("runs/older/summary.json").write_text("[]")
    runs = rl_cluster.status()
    assert [run["steps"] for run in runs] == [4, 4, None]  # as the last heartbeat had them
    for run in runs:
        assert (run["status"], run["env"], run["seed"], run["budget"]) == ("damaged", "Catch", 7, 4)
    assert cli("status").stdout.count(" damaged ") == 3
    assert "it is damaged" in cli("stop", "runs").stderr


@pytest.mark.slow
def test_without_redis_stop_works_through_the_directory(cli):
    with running(ENDLESS) as run:
        wait_until(lambda: Path("run").exists() and listed("run")["steps"], run)
        assert " running " in cli("status", "run").stdout
        assert "name is empty" in cli("stop", "").stderr
        (stopped,) = rl_cluster.stop(".")
        assert run.wait() == 143
    assert (stopped["status"], stopped["steps"]) == ("stopped", summary()["steps"])
    assert checkpoints()[-1].name == f"step-{stopped['steps']:012d}"
