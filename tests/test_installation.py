"""The command works when it is installed away from the checkout."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TRAIN = "train psrl --env Pong --preset smoke --steps 300 --collectors 2 --shards 2 --envs 2 --json"
WHERE = "import rl_actors, rl_cluster, rl_learner, rl_replay, rl_repr as _; print(_.__file__)"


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
def test_an_installed_copy_trains_through_ray(tmp_path, source):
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
    assert (summary["status"], summary["updates"]) == ("finished", 200)
    assert (summary["placement"]["runtime"], summary["placement"]["shards"]) == ("ray", 2)
