"""The tutorial, followed from its first command to its last."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import read_metrics

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial/getting-started.md"
INSTALL = "make install\n. .venv/bin/activate\n"


def script():
    """The tutorial as a shell script. A block that begins with a file's name writes that file."""
    install, *blocks = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text(), re.M | re.S)
    assert install == ("sh", INSTALL)  # which is how these tests were installed
    # TensorBoard would serve until Ctrl-C. With --inspect it lists what it would show.
    lines = ['tensorboard() { command tensorboard --inspect "$@"; }\n']
    for language, text in blocks:
        if language == "sh":
            lines.append(text)
        elif language != "text":
            name = re.match(r"# (\S+)\n", text)[1]
            lines.append(f"cat > {name} <<'END'\n{text}END\n")
    return "".join(lines)


@pytest.mark.slow
def test_the_tutorial_does_what_it_says():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euc", script()], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    here = Path("runs/tutorial")

    baseline = json.loads((here / "runs/baseline/summary.json").read_text())
    assert baseline["placement"]["runtime"] == "local"
    assert baseline["score"]["mean"] >= 9  # of 10; random play scores 2
    assert "over 20 game(s)\nRun directory: runs/baseline\n" in done.stdout
    assert (here / "catch.gif").read_bytes().startswith(b"GIF")
    assert "train/score" in done.stdout  # from TensorBoard
    assert "\n10 new\n" in done.stdout  # from the sweep's dry run

    last = read_metrics(here / "runs/reward")[-2]  # the evaluation has the line after it
    # A mean squared error is at least the square of the mean absolute error.
    assert 0 < last["reward/error"] ** 2 <= last["loss/reward"]

    report = json.loads((here / "report/report.json").read_text())
    assert (len(report["groups"]), report["set_apart"]) == (3, [])
    page = (here / "report/report.html").read_text()
    assert "agent.n_step=1" in page
    assert "reward_prediction:RewardPrediction" in page
