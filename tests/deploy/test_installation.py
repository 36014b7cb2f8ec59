"""What pip installs on each Python, and that the command works away from the checkout."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rl_repr.envs import names, rendering

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = {
    canonicalize_name(name): version
    for name, _, version in (
        line.partition("==") for line in (ROOT / "constraints.txt").read_text().splitlines()[1:]
    )
}
PYTHONS = list(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(99)))
TRAIN = "train psrl --env Pong --preset smoke --steps 210 --collectors 2 --shards 2 --envs 2 --json"
TRAIN += " --eval-episodes 1 env.max_episode_frames=400"
WHERE = "import rl_actors, rl_cluster, rl_learner, rl_replay, rl_repr as _; print(_.__file__)"


def required(python):
    every = map(Requirement, PROJECT["dependencies"])
    return {
        canonicalize_name(one.name): one.specifier
        for one in every
        if not one.marker or one.marker.evaluate({"python_version": python})
    }


def test_the_pythons_allowed_are_rays_from_3_11_on():
    rays = {line.split(" :: ")[-1] for line in metadata.metadata("ray").get_all("Classifier")}
    assert set(PYTHONS) == rays & {f"3.{n}" for n in range(11, 99)}


@pytest.mark.parametrize("python", PYTHONS)
def test_each_python_gets_pinned_packages_and_never_builds_labmaze(python):
    packages = required(python)
    assert [name for name, allowed in packages.items() if PINS[name] not in allowed] == []
    if python in ("3.11", "3.12"):
        assert "dm-control" in packages
    else:
        assert not {"dm-control", "labmaze"} & packages.keys()
        assert {"dm-env", "lxml", "mujoco"} <= packages.keys()


def test_the_listed_tasks_are_the_suites_which_needs_no_labmaze():
    if find_spec("dm_control") is None:
        pytest.skip("needs dm-control")
    script = """
import os, sys
os.environ["MUJOCO_GL"] = "off"
sys.modules.update(labmaze=None, tqdm=None)  # all that a plain install on 3.13 lacks
from dm_control import suite
suite.load("cartpole", "swingup").reset()
print(*map("-".join, suite.ALL_TASKS))
"""
    assert output(sys.executable, "-c", script).split() == names.dmc_tasks()


@pytest.fixture
def without_dm_control(monkeypatch):
    for module in {"dm_control", *(name for name in sys.modules if name.startswith("dm_control"))}:
        monkeypatch.setitem(sys.modules, module, None)
    # An earlier test may have loaded the suite, which is then cached.
    monkeypatch.setattr("rl_repr.envs.dmc.load_suite", rendering.load_suite.__wrapped__)


@pytest.mark.usefixtures("without_dm_control")
@pytest.mark.parametrize("verb", ["train drq", "sweep drq --seeds 1"])
def test_a_task_without_dm_control_gets_the_command_that_installs_it(cli, verb):
    done = cli(*verb.split(), "--env", "walker-walk", "--preset", "smoke", "--inline")
    assert done.returncode == 2
    assert done.stderr.strip().endswith(f"pip install --no-deps dm-control=={PINS['dm-control']}")
    assert not Path("runs").exists()


@pytest.mark.usefixtures("without_dm_control")
@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("train drq --env Pnog", 2, "the nearest is 'Pong'"),
        ("train drq --env walker-wlk", 2, "the nearest is 'walker-walk'"),
        ("sweep drq --env dmc6 --seeds 1 --dry-run", 0, "ball_in_cup-catch"),
    ],
)
def test_names_need_no_dm_control(cli, command, status, said):
    done = cli(*command.split())
    assert (done.returncode, said in done.stdout + done.stderr) == (status, True)


def output(*command):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, text=True, env=variables)


def wheel():
    output(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_trains(tmp_path, source):
    # Borrowing the dependencies by a path file needs no network, and leaves the checkout out.
    prefix = tmp_path / "venv"
    venv.create(prefix)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python = prefix / "bin/python"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    output(python, "-m", "pip", "install", *offline, source())

    assert output(python, "-c", WHERE).startswith(str(packages))
    summary = json.loads(output(prefix / "bin/rl-repr", *TRAIN.split()))
    assert (summary["status"], summary["updates"]) == ("finished", 20)
    assert (summary["placement"]["runtime"], summary["placement"]["shards"]) == ("local", 2)
