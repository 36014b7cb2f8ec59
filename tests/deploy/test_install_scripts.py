"""The scripts behind `make install`, on machines whose programs are stand-ins."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]

# Runs the scripts' own questions, under another version's name. Its environments hold a copy of it.
PYTHON = """#!{executable} -SI
import os, sys, types
if sys.argv[1] == "-c":
    module = types.SimpleNamespace
    sys.modules["platform"] = module(
        python_version=lambda: "{version}", python_implementation=lambda: "CPython"
    )
    sys.modules["sysconfig"] = module(get_config_var={{"Py_GIL_DISABLED": {free_threaded}}}.get)
    sys.modules["ensurepip"] = module() if os.path.exists("{ensurepip}") else None
    exec(sys.argv[2])
else:
    import shutil
    assert sys.argv[1:3] == ["-m", "venv"]
    venv = sys.argv[-1]
    if "--clear" in sys.argv:
        shutil.rmtree(venv)
    os.makedirs(venv + "/bin")
    shutil.copy(__file__, venv + "/bin/python")
    shutil.copy("{pip}", venv + "/bin/pip")
    open(venv + "/pyvenv.cfg", "w").close()
"""


class Machine:
    """A copy of the scripts, and a PATH with only the shell's tools and what a test adds."""

    def __init__(self, home):
        self.home, self.bin = home, home / "bin"
        self.bin.mkdir(parents=True)
        for tool in ("cat", "cp", "dirname", "env", "grep", "id", "touch"):
            (self.bin / tool).symlink_to(shutil.which(tool))
        shutil.copytree(ROOT / "scripts", home / "scripts")
        (home / "cluster").mkdir()
        for file in ("cluster/install-node", "constraints.txt", "Makefile", "pyproject.toml"):
            shutil.copy(ROOT / file, home / file)
        self.program("sudo", 'exec "$@"')
        self.program("pip", "exit 1")

    def program(self, name, body):
        return self._write(self.bin / name, f'#!/bin/sh\necho {name} "$@" >>calls\n{body}\n')

    def python(self, name, version, *, free_threaded=False, ensurepip="/"):
        facts = {"version": version, "free_threaded": free_threaded, "ensurepip": ensurepip}
        text = PYTHON.format(executable=sys.executable, pip=self.bin / "pip", **facts)
        return self._write(self.bin / name, text)

    def uv(self, version):
        return self.program("uv", f"echo {self.python('downloaded', version)}")

    def start(self, command, **variables):
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        variables["PATH"] = str(self.bin)
        return subprocess.Popen(command.split(), cwd=self.home, env=variables, **pipes)

    def run(self, command, status=0, **variables):
        with self.start(command, **variables) as process:
            errors = process.stderr.read()
        assert process.returncode == status, errors
        return errors

    def calls(self, name):
        lines = (self.home / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(f"{name} ")]

    @property
    def installed(self):
        return re.search(r'lambda: "([\d.]+)"', (self.home / ".venv/bin/python").read_text())[1]

    def _write(self, file, text):
        file.write_text(text)
        file.chmod(0o755)
        return file


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.mark.parametrize("version", ["3.1.0", *(f"3.{minor}.4" for minor in range(10, 16))])
def test_python3_is_used_if_pip_would_take_it_and_otherwise_another(machine, version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    machine.python("python3", version)
    machine.program("python3.11", "exit 127")  # as pyenv's shim for a version that is not chosen
    machine.python("python3.12", "3.12.9")
    machine.run("scripts/install-python .venv")
    fits = version in SpecifierSet(project["requires-python"])
    assert machine.installed == (version if fits else "3.12.9")


@pytest.mark.parametrize(
    ("version", "free"),
    [("3.9.6", False), ("3.15.0", False), ("3.11.0rc1", False), ("3.14.2", True)],
)
def test_without_a_suitable_python_uv_comes_from_pypi_and_supplies_one(machine, version, free):
    machine.python("python3", version, free_threaded=free)
    uv = machine.uv("3.11.9").rename(machine.home / "uv-on-pypi")
    machine.program("pip", f"cp {uv} .uv/bin/uv")
    machine.run("scripts/install-python .venv")
    assert machine.installed == "3.11.9"
    assert "--python 3.11 " in machine.calls("uv")[0]


def test_with_nothing_to_download_from_the_message_says_what_to_install(machine):
    machine.python("python3", "3.10.12")
    machine.program("uv", "exit 2")
    errors = machine.run("scripts/install-python .venv", status=2)
    assert "needs Python 3.11 to 3.14, and could neither find nor download it" in errors
    assert not (machine.home / ".venv").exists()


def test_debians_python_gets_its_venv_package(machine):
    machine.python("python3", "3.12.3", ensurepip=machine.home / "ensurepip")
    machine.program("apt-get", 'case "$*" in *install*python3-venv) touch ensurepip ;; esac')
    machine.run("scripts/install-python .venv")
    assert machine.installed == "3.12.3"


def test_an_environment_is_kept_until_another_python_is_named(machine):
    machine.python("python3", "3.11.7")
    machine.run("scripts/install-python .venv")
    (mine := machine.home / ".venv/mine").touch()
    machine.python("python3", "3.13.1")
    machine.run("scripts/install-python .venv")
    old = machine.python("old", "3.10.1")
    errors = machine.run("scripts/install-python .venv", status=2, PYTHON=old)
    assert f"PYTHON={old} will not do" in errors
    assert (machine.installed, mine.exists()) == ("3.11.7", True)

    machine.run("scripts/install-python .venv", PYTHON="python3")
    assert (machine.installed, mine.exists()) == ("3.13.1", False)


@pytest.mark.parametrize(("workers_own", "downloads"), [("3.12.3", 0), ("3.12.4", 1)])
def test_a_worker_gets_the_heads_python_and_downloads_only_if_it_must(
    tmp_path, workers_own, downloads
):
    head, worker = Machine(tmp_path / "head"), Machine(tmp_path / "worker")
    for node, own in ((head, "3.12.3"), (worker, workers_own)):
        node.python("python3", own)
        node.program("make", "")
        node.uv("3.12.3")
    head.run("cluster/install-node")
    shutil.copytree(head.home / "cluster", worker.home / "cluster", dirs_exist_ok=True)  # as Ray
    worker.run("cluster/install-node")
    assert (head.installed, worker.installed) == ("3.12.3", "3.12.3")
    assert head.calls("uv") == []
    assert ["--python 3.12.3 " in call for call in worker.calls("uv")] == [True] * downloads


@pytest.mark.parametrize(
    ("system", "card", "has_cpu_build", "tries"),
    [
        ("Linux", "", "*", 1),  # a mirror
        ("Linux", "", "*download.pytorch.org*", 2),
        ("Linux", "", "nowhere", 2),
        ("Linux", "GPU 0: NVIDIA L4", "*", 0),
        ("Darwin", "", "*", 0),
    ],
)
def test_make_prefers_the_cpu_build_without_a_card_but_needs_only_pypi(
    machine, system, card, has_cpu_build, tries
):
    machine.python("python3", "3.14.0")
    machine.program("uname", f"echo {system}")
    machine.program("nvidia-smi", f"echo '{card}'")
    fetch = f'case "$*" in {has_cpu_build}) ;; *) exit 1 ;; esac'
    machine.program("pip", f'case "$*" in *+cpu*) {fetch} ;; esac')
    machine.run(f"{shutil.which('make')} install")
    *torch, project, suite = machine.calls("pip")
    assert ["+cpu" in call for call in torch] == [True] * tries
    assert project.endswith("--constraint constraints.txt --editable .[dev]")
    assert suite.endswith("--constraint constraints.txt --no-deps dm-control")


@pytest.fixture
def apt(machine):
    """The real apt-get, on a system of its own that has no sources and one package."""
    if not shutil.which("apt-get"):
        pytest.skip("needs apt-get")
    for folder in ("lib/dpkg", "lib/apt/lists/partial", "cache/apt/archives/partial", "log/apt"):
        (machine.home / "var" / folder).mkdir(parents=True)
    (machine.home / "etc/apt/apt.conf.d").mkdir(parents=True)
    (status := machine.home / "var/lib/dpkg/status").write_text(
        "Package: present\nStatus: install ok installed\nArchitecture: all\nVersion: 1\n"
    )
    settings = machine.home / "apt.conf"
    settings.write_text(f'Dir "{machine.home}"; Dir::State::status "{status}";\n')
    real = f"PATH={os.defpath} APT_CONFIG={settings} {shutil.which('apt-get')}"
    machine.program("apt-get", f'{real} "$@"')
    machine.program("sleep", "cat")  # until the test closes its input


@pytest.mark.usefixtures("apt")
@pytest.mark.parametrize(
    "lock", ["lib/dpkg/lock-frontend", "lib/apt/lists/lock", "cache/apt/archives/lock"]
)
def test_installing_a_package_waits_for_each_of_apts_locks(machine, lock):
    with (machine.home / "var" / lock).open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        process = machine.start("scripts/install-packages present")
        assert any(line.startswith("Waiting") for line in process.stderr)
    assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.mark.usefixtures("apt")
def test_any_other_fault_of_apts_is_shown_at_once(machine):
    assert "Unable to locate package absent" in machine.run("scripts/install-packages absent", 1)
    assert machine.calls("sleep") == []
