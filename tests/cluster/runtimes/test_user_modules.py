"""What is sent to a cluster whose nodes lack the user's modules."""

import sys
from pathlib import Path

import pytest

from rl_cluster.runtimes.user_modules import staged_modules
from rl_repr import ConfigError


def test_a_users_modules_are_gathered_and_nothing_else(monkeypatch):
    files = ["my_task.py", "lazy.py", "my_kit/__init__.py", "my_kit/arm.xml", "json.py"]
    for name in [*files, "runs/old/config.yaml", "notes.txt", "unused/__init__.py"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("import my_kit" * (name == "my_task.py"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    __import__("my_task")

    with staged_modules(["my_task"]) as folder:
        sent = {str(file.relative_to(folder)) for file in Path(folder).rglob("*.*")}
    assert sent == set(files) - {"json.py"}  # which would hide Python's own there
    with staged_modules(["gymnasium.envs", "rl_repr.envs.toy"]) as folder:
        assert folder is None
    with Path("my_kit/meshes.bin").open("wb") as file:
        file.truncate(101_000_000)
    with pytest.raises(ConfigError, match=r"at most 100 MB.*meshes\.bin"):
        staged_modules(["my_task"]).__enter__()
