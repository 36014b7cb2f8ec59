"""The real `ray up`, on the shipped file, against a head and two workers. The order matters."""

import json
import os
import shlex
import shutil
import site
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from machines import ROOT, network
from processes import wait_until
from rl_repr.settings import documents

pytestmark = pytest.mark.cluster

SMALL = "--threads 1 --device cpu --eval-episodes 1 agent.hidden_size=64 agent.batch_size=8"
SCALE = (
    f"psrl --env Pong --preset scale --steps 1536 {SMALL} replay.warmup_steps=768 "
    "replay.capacity=4000 agent.updates_per_step=0.125 env.max_episode_frames=2000"
)
OWN = f"hover.yaml --preset smoke --envs 4 --collectors 4 {SMALL}"

# Without a network, a node borrows this environment's dependencies. The project is its own copy.
INSTALL = f"""
set -e; cd ~/rl_repr
{shlex.quote(sys.executable)} -m venv --without-pip .venv
echo {shlex.quote(site.getsitepackages()[0])} > $(echo .venv/lib/*/site-packages)/borrowed.pth
.venv/bin/python -m pip install -q --no-deps --no-index --no-build-isolation --ignore-installed .
echo "#!$PWD/.venv/bin/python" > .venv/bin/ray
echo 'from ray.scripts.scripts import main; main()' >> .venv/bin/ray
chmod +x .venv/bin/ray
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    assert os.geteuid() == 0, "These tests make network namespaces, which takes root."
    with network(tmp_path_factory.mktemp("lab"), ["laptop", "head", "one", "two"]) as machines:
        laptop, head, *workers = machines.values()
        file = documents.read(ROOT / "cluster/cluster.yaml")
        file["provider"] |= {"head_ip": head.address, "worker_ips": [w.address for w in workers]}
        file["auth"] = {"ssh_user": "root", "ssh_private_key": "~/.ssh/key"}
        assert file["setup_commands"][0].endswith("install-node")
        file["setup_commands"][0] = f"bash -c {shlex.quote(INSTALL)}"
        (laptop.home / "cluster.yaml").write_text(documents.dump(file))
        laptop.run(
            f"cd {shlex.quote(str(ROOT))}; ray up ~/cluster.yaml --disable-usage-stats --yes"
        )
        yield machines


def on_head(command):
    """From the laptop, as docs/how-to/cluster.md does it."""
    return f"cd {shlex.quote(str(ROOT))}; ray exec ~/cluster.yaml {shlex.quote(command)}"


def summary(machine, run):
    with suppress(FileNotFoundError):
        return json.loads((machine.home / run / "summary.json").read_text())
    return {"steps": 0}


def hosts(summary, role):
    roles = summary["placement"]["roles"].items()
    return sorted(found["host"] for name, found in roles if name.startswith(role))


def rays_processes(machine):
    found = []
    for process in machine.processes():
        with suppress(psutil.NoSuchProcess):
            if (
                "site-packages/ray/" in (command := " ".join(process.cmdline()))
                or "ray::" in command
            ):
                found.append(process)
    return found


def test_psrl_at_scale_on_three_machines_equals_an_inline_run(lab):
    laptop, head = lab["laptop"], lab["head"]
    alone = laptop.start(f"rl-repr train {SCALE} --inline --out inline")
    laptop.run(
        on_head(f"rl-repr train {SCALE} --address auto --collectors 4 --shards 2 --out spread")
    )
    assert alone.wait() == 0

    spread, settings = summary(head, "spread"), documents.read(head.home / "spread/config.yaml")
    assert (settings["envs"], settings["steps_per_round"], settings["lag"]) == (16, 16, 1)
    assert (spread["status"], spread["updates"], spread["restarts"]) == ("finished", 96, 0)
    assert spread["weights_sha256"] == summary(laptop, "inline")["weights_sha256"]
    assert hosts(spread, "collector") == ["one", "one", "two", "two"]
    assert hosts(spread, "learner") + hosts(spread, "shard") == ["head"] * 3


def test_the_cluster_wants_its_token_and_reports_no_usage(lab):
    ask = "import requests; print(requests.get('http://127.0.0.1:8265/api/jobs/').status_code)"
    assert lab["head"].run(f'python -c "{ask}"').strip() == "401"
    (dashboard,) = (p for p in rays_processes(lab["head"]) if "dashboard.py" in str(p.cmdline()))
    assert dashboard.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    assert dashboard.environ()["RAY_USAGE_STATS_REPORT_URL"] == ""


def test_a_job_brings_its_own_modules_and_its_run_outlasts_it(lab):
    laptop = lab["laptop"]
    shutil.copytree(ROOT / "examples", laptop.home / "mine")
    with (laptop.home / "tunnel").open("w") as log:
        laptop.start(f"cd {shlex.quote(str(ROOT))}; ray dashboard ~/cluster.yaml", stdout=log)
    laptop.run("until (: </dev/tcp/127.0.0.1/8265); do sleep 0.5; done")
    submit = "cd mine; ray job submit --address http://127.0.0.1:8265 --working-dir . --"

    assert "which Ray deletes" in laptop.run(f"{submit} rl-repr train {OWN}", status=1)
    laptop.run(f"{submit} rl-repr train {OWN} --out '~/job'")
    job = summary(lab["head"], "job")
    assert (job["status"], hosts(job, "collector")) == ("finished", ["one", "one", "two", "two"])


def test_a_run_of_modules_that_only_the_head_has_outlives_a_worker_node(lab):
    laptop, head = lab["laptop"], lab["head"]
    shutil.copytree(ROOT / "examples", head.home / "mine")
    command = f"cd mine; rl-repr train {OWN} --steps 1200 --address auto --out ~/bereft"
    with Path("errors.txt").open("w") as log:
        run = laptop.start(on_head(command), stdout=log, stderr=log)
    wait_until(lambda: summary(head, "bereft")["steps"] >= 300, run)

    # Scraped as Prometheus would: the endpoint on the head covers the workers.
    url = summary(head, "bereft")["placement"]["metrics"]
    fetch = f"from urllib.request import urlopen; print(urlopen('{url}').read().decode())"
    lines = head.run(f'python -c "{fetch}"').splitlines()
    lab["two"].pull_the_plug()
    assert summary(head, "bereft")["steps"] < 1200
    for metric in ("collector_steps_total", "work_seconds_total"):
        for node in ("one", "two"):
            values = [line.split()[-1] for line in lines if metric in line and f'"{node}"' in line]
            assert [float(value) > 0 for value in values] == [True, True]

    assert run.wait() == 0, Path("errors.txt").read_text()
    ended = summary(head, "bereft")
    assert (ended["status"], ended["steps"], ended["updates"]) == ("finished", 1200, 1000)
    assert ended["restarts"] >= 1
    assert "two" not in hosts(ended, "collector")


def test_training_says_how_many_workers_arrived(lab):
    command = f"rl-repr train {SCALE} --address auto --wait 2 --out never"
    output = lab["laptop"].run(on_head(command), status=1)
    assert "Only 1 of 2 worker node(s) joined the head within 2 s" in output
    assert "--nodes 2" in output
    assert not (lab["head"].home / "never").exists()


def test_the_teardown_stops_the_workers_and_names_one_that_it_cannot_reach(lab):
    assert rays_processes(lab["one"])
    output = lab["laptop"].run(
        f"cd {shlex.quote(str(ROOT))}; cluster/stop-cluster ~/cluster.yaml", 1
    )
    assert f"Could not stop Ray on {lab['two'].address}." in output
    assert rays_processes(lab["head"]) + rays_processes(lab["one"]) == []
