"""The code behind a run: what is recorded, and what `resume`, sweeps and `report` make of it."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import rl_cluster
from conftest import read_metrics
from invented_runs import invent
from rl_cluster.runtimes.inline import inline_runtime
from rl_repr import ConfigError
from rl_repr.analysis.report import Report
from rl_repr.recipes.resolution import resolve
from rl_repr.user_code import changed_files, digests
from stored_runs import HERE, contents, edit_summary

LOSS = """
import torch
from rl_repr.objectives import Objective


class Loss(Objective):
    trains_encoder = False

    def forward(self, context):
        from own_helper import SCALE

        return SCALE * torch.ones(len(context.frames)), {}
"""
OWN = {"objectives.own.type": "own_loss:Loss"}
SETTINGS = OWN | {"env.id": "Catch"}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def own_modules(own_directory, monkeypatch):
    write({"own_loss.py": LOSS, "own_helper.py": "SCALE = 1\n", "own_plots.py": ""})
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def read():
    return Report(sorted(file.parent for file in Path("runs").rglob("summary.json")))


def test_imports_are_followed_through_the_users_packages_and_stop_at_libraries():
    write(
        {
            "own_net/__init__.py": "",
            "own_net/top.py": "import os, absent\nfrom . import blocks\nfrom .deep.a import b",
            "own_net/blocks.py": "import importlib\nimportlib.import_module('own_named')",
            "own_net/deep/a.py": "from ..top import *",
            "own_net/unused.py": "",
            "own_named.py": "import jinja2",
        }
    )
    assert list(digests(SETTINGS | {"encoder.type": "own_net.top:Net"})) == [
        *("own_helper.py", "own_loss.py", "own_named.py", "own_net/__init__.py"),
        *("own_net/blocks.py", "own_net/deep/a.py", "own_net/top.py"),
    ]
    assert digests({"env.id": "gymnasium:Pendulum-v1"}) == digests({"env.id": "Pong"}) == {}


def test_an_installed_environment_counts_with_the_module_that_it_registers(monkeypatch):
    monkeypatch.setattr("gymnasium.registry", registry := {})
    monkeypatch.setattr("gymnasium.envs.registration.registry", registry)
    register = "import gymnasium\ngymnasium.register('Maze-v0', f'{__name__}.maze:Maze')"
    files = {"own_games/__init__.py": register, "own_games/maze.py": "import own_library"}
    write(
        {f"site-packages/{name}": text for name, text in (files | {"own_library.py": ""}).items()}
    )
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    assert list(digests({"env.id": "own_games:Maze-v0"})) == list(files)


def test_only_an_edit_changes_the_digests(monkeypatch):
    before, searched = digests(SETTINGS), sys.path[:-1]
    write({"moved/own_plots.py": "edited"})
    for name in ("own_loss.py", "own_helper.py"):
        Path("moved", name).write_text(Path(name).read_text(), newline="\r\n")
        Path(name).unlink()
    monkeypatch.chdir("moved")
    sys.path[:] = searched
    assert digests(SETTINGS) == before
    write({"own_helper.py": "SCALE = 2\n"})
    assert changed_files(before, digests(SETTINGS)) == ["own_helper.py"]


@pytest.mark.slow
def test_seeds_of_two_versions_are_not_pooled_and_a_resume_must_be_told(train, cli):
    for seed in (0, 1, 2):
        write({"own_helper.py": f"SCALE = {seed // 2}\n"})
        train(seed=seed, steps=8, settings=OWN, out=f"runs/{seed}")
    found = read().as_json()
    assert sorted(group["seeds"] for group in found["groups"]) == [[0, 1], [2]]
    assert [one["reason"] for one in found["versions"]] == [
        "Runs were trained with different versions of own_helper.py."
    ] * 2
    assert str(Path.cwd()) not in Path("runs/0/summary.json").read_text()

    before, resume = contents("runs"), ("resume", "--steps", 12, "--inline", "--threads", 1)
    refused = cli(*resume, "runs/0")
    assert (refused.returncode, contents("runs")) == (2, before)
    assert refused.stderr.startswith("Error: own_helper.py changed since runs/0")
    assert cli(*resume, "runs/0", "--allow-changed-code").returncode == 0
    assert cli(*resume, "runs/2").returncode == 0
    Path("runs/0/summary.json").unlink()  # the checkpoint remembers too
    for run in ("runs/0", "runs/2"):
        rl_cluster.resume(run, steps=16, **HERE)
    marked = {group.version_name.partition(", ")[2] for group in read().groups if group.steps == 16}
    assert marked == {"", "own_helper.py changed at step 8"}


@pytest.mark.slow
def test_a_sweep_resumes_under_changed_code_only_when_told(train, cli):
    train(steps=8, settings=OWN, out="out/der/Catch/seed0")
    write({"own_loss.py": f"{LOSS}# edited\n"})
    sweep = "sweep der --env Catch --preset smoke --inline --device cpu --out out"
    sweep = [*sweep.split(), "objectives.own.type=own_loss:Loss", "--steps"]
    assert "own_loss.py changed since some of these runs finished" in cli(*sweep, 8).stderr

    before, refused = contents("out"), cli(*sweep, 12)
    assert (refused.returncode, contents("out")) == (2, before)
    assert "own_loss.py changed" in refused.stderr
    assert cli(*sweep, 12, "--allow-changed-code").returncode == 0
    summary = json.loads(Path("out/der/Catch/seed0/summary.json").read_text())
    assert [change["changed"] for change in summary["code_changes"]] == [["own_loss.py"]]


def test_a_worker_is_not_replaced_by_one_with_edited_code(train, monkeypatch):
    """A new process would import the file anew. Here the inline runtime stands in for those."""
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda *_: inline_runtime())
    fails_in_the_run = """
    def after_update(self):
        if Path("run").exists():
            Path("own_loss.py").write_text("# edited")
            raise MemoryError
"""
    write({"own_loss.py": f"from pathlib import Path\n{LOSS}{fails_in_the_run}"})
    with pytest.raises(ConfigError, match=r"own_loss\.py changed since"):
        train(out="run", steps=204, settings=OWN, inline=False)


def test_versions_stay_apart_across_games_and_a_lone_one_needs_no_name():
    for game, digest in (("Pong", "a"), ("Qbert", "a")):
        invent(f"runs/{game}", "der", game, 0, 1, settings=OWN, code={"own_loss.py": digest})
    assert (len(read().sections[0].scores), read().versions) == (1, [])
    edit_summary("runs/Qbert", code={"own_loss.py": "b"})
    assert sorted(map(list, read().sections[0].scores.values())) == [["Pong"], ["Qbert"]]


def test_a_later_run_in_one_process_trains_the_edited_code_that_it_records(train):
    def loss():
        run = train(steps=201, settings=OWN)
        return next(line["loss/own"] for line in read_metrics(run.directory) if "loss/own" in line)

    write(
        {
            "own_loss.py": "from own_helper import SCALE\n"
            + LOSS.replace("from own_helper import SCALE", "")
        }
    )
    assert loss() == 1
    write({"own_helper.py": "SCALE = 20\n"})
    assert loss() == 20


@pytest.mark.slow
def test_what_an_objectives_module_draws_at_import_is_the_same_in_a_worker():
    settings = "\nclass Own(Loss.Config): ...\nLoss.Config = Own\n"
    write({"own_loss.py": f"import random\nLEVEL = random.random()\n{LOSS}{settings}"})
    config = pickle.dumps(resolve("der", settings=SETTINGS))
    worker = (
        "import pickle, sys; pickle.load(sys.stdin.buffer); print(sys.modules['own_loss'].LEVEL)"
    )
    level = subprocess.check_output([sys.executable, "-c", worker], input=config)
    assert float(level) == sys.modules["own_loss"].LEVEL
    assert pickle.loads(config) == resolve("der", settings=SETTINGS)
