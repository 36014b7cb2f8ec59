"""What works without Ray works on a stand-in for Windows."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SESSION = """
import windows
windows.imitate()

import sys
from pathlib import Path

import pytest
from rl_cluster.cli import app
from rl_cluster.cli.output import own_standard_output
from rl_cluster.faults.errors import Fault
from rl_cluster.runtimes.inline import inline_runtime
from rl_repr.files import despite_readers

def command(line):
    app(line.split(), standalone_mode=False)

def spin():
    while True:
        pass

with own_standard_output():
    small = "steps=40 replay.warmup_steps=30 env.frame_size=36 checkpoint.keep=2"
    command(f"train der --env unusual:Grid-v0 --preset smoke --inline --threads 1 {small} --json")
    despite_readers(next(Path("runs").iterdir()).rename, Path("runs/运行"))
    command("resume runs/运行 --steps 60 --threads 1")
    command("eval runs/运行 --video 运行.gif --json")
    command("status")
    for line in ("sweep der --env Catch", "train der --env Catch --address auto"):
        with pytest.raises(ValueError, match="Windows"):
            command(line)
    command("report runs --json")
    with inline_runtime(patience=0.01) as runtime, pytest.raises(Fault, match="no progress"):
        runtime.spawn("collector", spin).process().result()
"""


@pytest.mark.slow
def test_a_run_trains_resumes_evaluates_and_is_reported():
    done = subprocess.run([sys.executable, "-c", SESSION], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode("cp1252")
    lines = done.stdout.decode("cp1252").splitlines()
    trained, score, report = (json.loads(line) for line in lines if line.startswith("{"))
    summary = json.loads(Path("runs/运行/summary.json").read_bytes())
    assert (trained["steps"], summary["steps"], summary["restarts"]) == (40, 60, 0)
    assert score["returns"] == summary["score"]["returns"]
    assert r"Run directory: runs/\u8fd0\u884c" in lines
    assert "运行" in Path(report["page"]).read_text("utf-8")
    assert Path("运行.gif").stat().st_size
