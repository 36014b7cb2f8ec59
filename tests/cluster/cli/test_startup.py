"""The package and the quick commands load nothing heavy, and the flags are declared once."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import rl_cluster
from rl_cluster.cli import app
from rl_cluster.placement.flags import Placement

COMMANDS = typer.main.get_command(app).commands
HEAVY = {"torch", "ray", "tensorboard", "matplotlib", "gymnasium", "pyarrow", "rl_cluster.driver"}
IN_A_FRESH_PROCESS = """
import json, sys
from rl_cluster.cli import app

statuses = [app(line.split(), standalone_mode=False) or 0 for line in sys.argv[1:]]
print(json.dumps([statuses, list(sys.modules)]))
"""


def fresh_python(script, *arguments):
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    *lines, last = output.splitlines()
    return "\n".join(lines), json.loads(last)


def test_importing_the_package_imports_none_of_its_modules():
    script = "import json, sys, rl_cluster; print(json.dumps(list(sys.modules)))"
    assert [name for name in fresh_python(script)[1] if name.startswith("rl_")] == ["rl_cluster"]


def test_help_status_stop_and_recipes_import_neither_torch_nor_ray(train):
    train(steps=4, out="runs/first")
    # `stop` needs something running, and a sweep counts as such while its lock is held.
    sweep = """
import filelock, pathlib, threading, time
lock = filelock.FileLock("runs/.sweep.lock", thread_local=False)
lock.acquire()
def end_when_asked():
    while not pathlib.Path("runs/.sweep.stop").exists():
        time.sleep(0.01)
    lock.release()
threading.Thread(target=end_when_asked, daemon=True).start()
"""
    lines = ["--help", *(f"{name} --help" for name in COMMANDS), "status", "stop runs", "recipes"]
    output, (statuses, modules) = fresh_python(sweep + IN_A_FRESH_PROCESS, *lines)
    assert statuses == [0] * len(lines)
    for text in ("Usage:", "finished  der", "psrl-table1"):
        assert text in output
    assert Path("runs/.sweep.stop").exists()
    assert HEAVY.intersection(modules) == set()


def test_every_public_name_is_there_for_a_star_import_and_for_completion():
    names = {}
    exec("from rl_cluster import *", names)
    verbs = {"evaluate" if name == "eval" else name for name in COMMANDS}
    assert names.keys() - {"__builtins__"} == verbs | {"Event", "Run"} <= set(dir(rl_cluster))
    assert [name for name in verbs if names[name].__name__ != name] == []
    with pytest.raises(AttributeError, match="no attribute 'trian'"):
        rl_cluster.trian  # noqa: B018


@pytest.mark.parametrize("command", ["train", "resume", "sweep", "bench"])
def test_each_placement_flag_has_the_default_and_help_of_its_field(command):
    options = {option.name: option for option in COMMANDS[command].params}
    for name, field in Placement.model_fields.items():
        assert options[name].opts == [f"--{name.replace('_', '-')}"]
        assert (options[name].default, options[name].help) == (field.default, field.description)


def test_the_command_line_and_python_refuse_the_same_value(cli, train):
    message = "--runs-per-gpu cannot be 1000"
    assert message in cli("train", "der", "--env", "Catch", "--runs-per-gpu", "1k").stderr
    with pytest.raises(ValueError, match=message):
        train(runs_per_gpu=1000)
    with pytest.raises(TypeError, match="unexpected keyword argument 'colectors'"):
        train(colectors=2)


def test_a_placement_shows_no_password():
    placement = Placement(redis="redis://:hunter2@127.0.0.1:1")
    assert "hunter2" not in f"{placement} {placement!r} {placement.model_dump_json()}"
