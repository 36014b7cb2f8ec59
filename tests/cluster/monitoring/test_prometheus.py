"""A run's metrics, as a real Prometheus and the shipped dashboards see them."""

import json
import re
import socket
import time
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from processes import role, running, summary, wait_until
from rl_cluster.monitoring.exporter import METRICS, targets_folder
from rl_cluster.runtimes.stopwatch import Stopwatch, charged_to
from servers import DEPLOY, free_port, listens, needs, prometheus


@pytest.fixture
def targets(tmp_path, monkeypatch):
    monkeypatch.setenv("RL_REPR_TARGETS", str(tmp_path / "targets"))
    return tmp_path / "targets"


def shipped_queries():
    """Each with its legend, and with variables filled in as Grafana would."""
    for file in (DEPLOY / "grafana/dashboards").glob("*.json"):
        for panel in json.loads(file.read_text())["panels"]:
            for target in panel.get("targets", []):
                query = target["expr"].replace("$run", ".+").replace("$__rate_interval", "20s")
                yield query, target["legendFormat"]


def soon(condition, process):
    deadline = time.monotonic() + 120
    while not (found := condition()) and time.monotonic() < deadline and process.poll() is None:
        time.sleep(0.5)
    return found


@pytest.mark.slow
@needs("prometheus")
def test_every_panel_has_data_and_a_frozen_collectors_rate_falls_to_zero(targets):
    experiment = "psrl --env Catch --steps 1000000 --envs 2 --eval-every 150 env.frame_size=44"
    with (
        prometheus(targets) as query,
        running(f"{experiment} --collectors 2 --shards 2 --patience 600") as run,
    ):
        wait_until(lambda: summary()["steps"] > 220, run)
        panels = dict(shipped_queries())
        assert len(panels) > 20
        soon(lambda: all(map(query, panels)), run)
        for expression, legend in panels.items():
            assert (series := query(expression)), expression
            # Every label in the legend exists.
            assert {*re.findall(r"{{(\w+)}}", legend)} <= series[0][0].keys(), expression
        assert [name for name in METRICS if not query(f"rl_repr_{name}")] == []
        assert {labels["worker"] for labels, _ in query("rl_repr_replay_fill_ratio > 0")} == {
            "shard 0",
            "shard 1",
        }
        assert query("rl_repr_steps_total")[0][1] >= 220

        first = 'rate(rl_repr_collector_steps_total{worker="collector 0"}[5s])'
        assert soon(lambda: query(f"{first} > 0"), run)
        (frozen := role("collector 0")).suspend()
        assert soon(lambda: query(f"{first} == 0"), run)
        waiting = "rate(rl_repr_wait_seconds_total{role='collector'}[5s]) > 0"
        assert soon(
            lambda: [labels["worker"] for labels, _ in query(waiting)] == ["collector 1"], run
        )

        frozen.kill()
        assert soon(lambda: query("rl_repr_restarts_total == 1") and query(f"{first} > 0"), run)
        # A rollback lowers the run's steps but no counter, where it would look like a surge.
        role("shard 0").kill()
        assert soon(lambda: query("rl_repr_steps_total > rl_repr_reached_steps"), run)
        assert query("resets(rl_repr_steps_total[1h])")[0][1] == 0

        run.terminate()
        assert run.wait() == 143
        assert list(targets.iterdir()) == []


def scrape(url):
    with urlopen(url) as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples]


@pytest.mark.slow
@pytest.mark.parametrize(("cue", "busiest"), [("slow", "collector"), ("slow-updates", "learner")])
def test_the_slow_role_is_the_one_that_works_most(targets, cue, busiest):
    Path(cue).touch()
    port = free_port()
    experiment = "der --env faulty:Cued-v0 --steps 1000000 objectives.spoiler.type=faulty:Spoiler"
    sparse = "agent.updates_per_step=0.1" if cue == "slow" else ""
    with running(
        f"{experiment} {sparse} replay.warmup_steps=20 --inline --metrics-port {port}"
    ) as run:
        wait_until(lambda: summary()["steps"] >= 60, run)
        samples = scrape(f"http://127.0.0.1:{port}/metrics")
        assert [
            found.laddr for found in run.net_connections() if found.status == psutil.CONN_LISTEN
        ] == [("127.0.0.1", port)]
        (target,) = (json.loads(file.read_text())[0] for file in targets.glob("*.json"))

    worked = {s.labels["role"]: s.value for s in samples if s.name == "rl_repr_work_seconds_total"}
    assert worked.keys() == {"driver", "learner", "collector", "shard", "evaluator"}
    del worked["driver"]  # whose first checkpoint may take any time
    assert max(worked, key=worked.get) == busiest
    assert target == {"targets": [f"127.0.0.1:{port}"], "labels": samples[0].labels}


def test_time_is_charged_to_one_role_at_once(monkeypatch):
    clock = [0]
    monkeypatch.setattr("rl_cluster.runtimes.stopwatch.time.monotonic", lambda: clock[0])
    learner, shard = Stopwatch(), Stopwatch()
    clock[0] += 1
    with charged_to(learner):
        clock[0] += 2
        with charged_to(shard):
            clock[0] += 4
            assert shard.usage()[:2] == (4, 3)  # in the middle of a call too
        with charged_to(None):
            clock[0] += 8
        clock[0] += 16
    assert (learner.usage()[:2], shard.usage()[:2]) == ((18, 13), (4, 27))


def test_a_taken_port_is_named_with_its_flag_and_its_occupant_is_left_alone(cli):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        result = cli("train", "der", "--env", "Catch", "--metrics-port", port)
        assert listens(port)
    assert result.returncode == 2
    assert f"port {port} (--metrics-port)" in result.stderr
    assert not Path("runs").exists()


def test_a_port_is_free_again_when_its_run_ends(train):
    port = free_port()
    urls = [train(steps=4, metrics_port=port).summary["placement"]["metrics"] for _ in range(2)]
    assert urls == [f"http://127.0.0.1:{port}/metrics"] * 2
    assert not listens(port)


def test_targets_go_under_tmpdir_unless_prometheus_has_its_folder(tmp_path, monkeypatch):
    shared, job = tmp_path / "tmp/rl-repr-targets", tmp_path / "job"
    job.mkdir()
    monkeypatch.setattr("rl_cluster.monitoring.exporter.TARGETS", str(shared))
    monkeypatch.setattr("tempfile.tempdir", None)  # it remembers the first TMPDIR that it saw
    monkeypatch.setenv("TMPDIR", str(job))
    monkeypatch.delenv("RL_REPR_TARGETS")
    assert targets_folder() == job / "rl-repr-targets"

    shared.mkdir(parents=True)
    assert targets_folder() == shared
    monkeypatch.setenv("RL_REPR_TARGETS", "~/mine")
    assert targets_folder() == Path.home() / "mine"


def test_a_run_that_cannot_tell_prometheus_of_itself_warns_and_goes_on(train, targets, capsys):
    targets.touch()
    assert train(steps=4, quiet=False).summary["status"] == "finished"
    assert "Prometheus will not find this run" in capsys.readouterr().err
