import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import torch

import rl_cluster
from rl_cluster.cli import main

# Fresh processes then find the scripted environments.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("support")), os.environ.get("PYTHONPATH")])
)
torch.set_num_threads(1)

RL_REPR = Path(sys.executable).with_name("rl-repr")

# The files that take longest. They start first, so that no process ends on one alone.
LONGEST = ("test_learning.py", "test_rllib_training.py")


def pytest_ignore_collect(collection_path, config):
    """These files import RLlib, which takes seconds, and all their tests are slow."""
    if "not slow" in config.option.markexpr and collection_path.match("test_rllib_*.py"):
        return True
    return None


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def unseen_by_the_users_monitoring(tmp_path_factory):
    os.environ["RL_REPR_TARGETS"] = str(tmp_path_factory.mktemp("targets"))
    os.environ.pop("RL_REPR_REDIS_URL", None)


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """`rl_cluster.train`, by default a smoke run on Catch, inline, on one CPU thread."""
    folder, numbers = tmp_path_factory.mktemp("runs"), count()

    def run(recipe="der", **arguments):
        defaults = {"env": "Catch", "preset": "smoke", "out": folder / str(next(numbers))}
        defaults |= {"inline": True, "device": "cpu", "threads": 1, "quiet": True}
        return rl_cluster.train(recipe, **defaults | arguments)

    return run


@pytest.fixture(scope="session")
def collect(tmp_path_factory):
    """`rl_cluster.collect`, by default 600 steps of Track, inline. Returns the dataset's folder."""
    folder, numbers = tmp_path_factory.mktemp("datasets"), count()

    def run(**arguments):
        defaults = {"env": "Track", "steps": 600, "out": folder / str(next(numbers))}
        made = rl_cluster.collect(**defaults | {"inline": True, "quiet": True} | arguments)
        return Path(made["directory"])

    return run


@pytest.fixture(scope="session")
def pretrain(tmp_path_factory):
    """`rl_cluster.pretrain`, by default a few small updates, inline, on one CPU thread."""
    folder, numbers = tmp_path_factory.mktemp("pretrained"), count()

    def run(recipe="psrl", **arguments):
        defaults = {"preset": "smoke", "updates": 3, "out": folder / str(next(numbers))}
        defaults |= {"inline": True, "device": "cpu", "threads": 1, "quiet": True}
        return rl_cluster.pretrain(recipe, **defaults | arguments)

    return run


@pytest.fixture
def compiled_kernels(monkeypatch):
    """Eager layers multiply as compiled ones do, so that the two round alike on any CPU."""
    monkeypatch.setattr("rl_repr.networks.linear.ONEDNN_IS_FASTER", False)


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command line, in this process. Returns its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rl-repr", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code, *capsys.readouterr())

    return run


def run_command(*arguments, **options):
    """The installed command, in a fresh process."""
    command = [RL_REPR, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def every_recipe(discrete, continuous):
    """Each recipe, with whichever of the two environments it supports."""
    envs = {"discrete": discrete, "continuous": continuous}
    listed = rl_cluster.recipes().items()
    return [(name, envs[kind]) for name, about in listed for kind in envs if kind in about]


def read_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]
