"""The agent in `examples/dqn.py`, as its guide uses it."""

import json
import shutil
from pathlib import Path

import pytest

from conftest import run_command

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed(line):
    result = run_command(*line.split(), "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.slow
def test_it_learns_catch_across_a_resume_and_exports():
    for name in ("dqn.py", "dqn.yaml"):
        shutil.copy(EXAMPLES / name, name)
    early = printed("train dqn.yaml --steps 600 --threads 1 --out run")
    assert early["score"]["mean"] < 9
    summary = printed("resume run --steps 3000 --threads 1 --address local")
    assert (summary["placement"]["runtime"], summary["updates"]) == ("ray", 2500)
    assert summary["score"]["mean"] >= 9  # of 10; blind play gets 2
    assert [*printed("export run")["outputs"]] == ["action", "q_values", "next_stack"]
