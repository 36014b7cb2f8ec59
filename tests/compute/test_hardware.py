"""Cards, quotas and temporary directories that this machine lacks, each on a stand-in."""

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from ray._private.utils import validate_socket_filepath
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rl_cluster
from pairings import Pairing
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.runtimes.ray_directory import ray_directory
from rl_cluster.sweeps.pool import Pool
from rl_repr import ConfigError
from rl_repr.compute import hardware, machine, mps
from rl_repr.compute.devices import choose_device, gpu_count
from rl_repr.envs import inspect_env
from rl_repr.recipes.resolution import resolve

CU126 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
CU130 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
TOO_OLD = "The NVIDIA driver on your system is too old (found version {}). Please update your GPU"


class Told(Exception):
    pass


@pytest.fixture
def build(monkeypatch):
    """Make torch seem another build, beside cards of those compute capabilities."""

    def pretend(*cards, archs=CU130, cuda="13.0", hip=None, error=None, smi=False, apple=False):
        def init():
            raise RuntimeError(error or "Found no NVIDIA driver on your system.")

        fakes = {
            "torch.__version__": "2.13.0+any",
            "torch.version.cuda": cuda,
            "torch.version.hip": hip,
            "torch.cuda.is_available": lambda: bool(cards) and not error,
            "torch.cuda.device_count": lambda: len(cards),  # NVML counts under any driver
            "torch.cuda.init": init,
            "torch.cuda.get_arch_list": archs.split,
            "torch.cuda.get_device_capability": lambda index: cards[index],
            "torch.cuda.get_device_name": lambda index: "Card",
            "torch.backends.mps.is_available": lambda: apple,
            "shutil.which": lambda name: name if smi else None,
        }
        for name, fake in fakes.items():
            monkeypatch.setattr(name, fake)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return pretend


@pytest.fixture
def host(monkeypatch, tmp_path):
    """A machine of 64 cores and 1 TB, and a way to write its cgroup tree."""
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**12))
    monkeypatch.setattr(machine, "_ROOT", tmp_path)

    def write(membership, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.fixture
def told_to_ray(monkeypatch):
    """What a run would start its private Ray with."""

    def init(**options):
        raise Told(options)

    def told(**flags):
        with pytest.raises(Told) as stopped:
            rl_cluster.train("der", env="Catch", preset="smoke", address="local", **flags)
        return stopped.value.args[0]

    monkeypatch.setattr("ray.init", init)
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.shutdown", lambda: None)
    return told


@pytest.fixture
def sweeps_pool(monkeypatch):
    """The pool that a sweep would use, if its trials found room for three runs on a GPU."""

    def run(pool, jobs, stop):
        raise Told(pool, jobs)

    def pool_of(**flags):
        with pytest.raises(Told) as stopped:
            rl_cluster.sweep("der", env="Catch", preset="smoke", **{"seeds": 70} | flags)
        return stopped.value.args[0]

    monkeypatch.setattr(Pool, "run", run)
    monkeypatch.setattr("rl_cluster.sweeps.sweep.runs_per_gpu", lambda *_: 3)
    return pool_of


@pytest.mark.parametrize(
    ("card", "others"),
    [
        ((7, 5), {}),
        ((8, 9), {}),  # it runs sm_86's code
        ((7, 0), {"archs": CU126, "cuda": "12.6"}),
        ((13, 0), {"archs": f"{CU130} compute_120"}),
        ((9, 0), {"archs": "sm_90a"}),
        ((9, 4), {"archs": "gfx90a gfx942 gfx1100", "cuda": None, "hip": "7.1"}),
    ],
)
def test_a_card_that_the_build_can_run_is_taken(build, card, others):
    build(card, **others)
    assert choose_device("auto") == choose_device("cuda") == ("cuda", None)


@pytest.mark.parametrize(
    ("card", "others", "words"),
    [
        ((7, 0), {}, r"capability is 7\.0.*torch==2\.13\.0\+cu126 --index-url \S+/cu126"),
        ((12, 0), {"archs": CU126, "cuda": "12.6"}, r"capability is 12\.0.*\+cu130"),
        ((3, 7), {}, "No build of it has"),
        ((8, 0), {"error": TOO_OLD.format(12080)}, r"CUDA 12\.8.*CUDA 13\.0.*580.*\+cu126"),
        ((8, 0), {"error": TOO_OLD.format(11040)}, r"CUDA 11\.4.*580 or newer\."),
        ((8, 0), {"error": "Error 803: unsupported display driver"}, "Error 803"),
        (None, {"cuda": None, "smi": True}, r"built without CUDA.*\+cu130"),
    ],
)
def test_a_card_that_it_cannot_run_is_passed_over_or_refused_with_the_cause(
    build, card, others, words
):
    build(*filter(None, [card]), **others)
    with pytest.raises(ConfigError, match=words) as refused:
        choose_device("cuda")
    device, warning = choose_device("auto")
    assert device == "cpu"
    assert warning.partition("because ")[2] in str(refused.value)
    assert choose_device("cpu") == ("cpu", None)


@pytest.mark.parametrize("others", [{}, {"cuda": None}, {"error": "No CUDA GPUs are available"}])
def test_a_machine_without_a_card_hears_nothing_unless_it_asks_for_one(build, others):
    build(**others)
    assert choose_device("auto") == ("cpu", None)
    for device, needs in (("cuda", "a GPU"), ("mps", "a Mac")):
        with pytest.raises(ConfigError, match=f"sees no GPU here. That needs {needs}"):
            choose_device(device)


def test_a_run_says_and_records_why_it_is_on_the_cpu(train, monkeypatch, capsys):
    monkeypatch.setattr("rl_repr.compute.devices.gpu_fault", lambda _: "the driver is too old.")
    (notice,) = train(steps=4, device="auto", quiet=False).summary["notices"]
    assert notice == "The learner trains on the CPU, because the driver is too old."
    assert capsys.readouterr().err.count(notice) == 1


def test_an_old_card_beside_good_ones_is_not_declared(build):
    build((8, 9), (8, 9), (6, 1))
    assert gpu_count("cuda") == 2


@pytest.mark.parametrize(
    ("cards", "others", "device", "gpus", "at_a_time"),
    [
        ([], {"cuda": None, "apple": True}, "auto", 0, 64),
        ([], {"cuda": None, "apple": True}, "mps", 1, 1),
        ([(8, 0)], {"error": TOO_OLD.format(12080)}, "auto", 0, 64),
        ([(7, 0)], {}, "auto", 0, 64),
        ([(8, 0)] * 2, {}, "auto", 2, 6),
        ([(8, 0)] * 2, {}, "cpu", 0, 64),
    ],
)
@pytest.mark.usefixtures("host")
def test_ray_and_sweeps_count_the_gpus_that_torch_will_use(
    build, told_to_ray, sweeps_pool, cards, others, device, gpus, at_a_time
):
    build(*cards, **others)
    assert told_to_ray(device=device)["num_gpus"] == gpus
    pool = sweeps_pool(device=device)
    assert (pool.parallel, pool.gpus) == (at_a_time, ["0", "1"] if gpus == 2 else [])


def test_a_sweep_shares_the_visible_gpus_as_told_or_as_far_as_it_has_cores(
    build, host, sweeps_pool, monkeypatch
):
    build((8, 0), (8, 0))
    host("0::/", {"cpu.max": "400000 100000"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-a1")
    assert (sweeps_pool().parallel, sweeps_pool().gpus) == (4, ["5", "GPU-a1"])
    assert sweeps_pool(runs_per_gpu=5).parallel == 10
    assert sweeps_pool(parallel=50).parallel == 6


def v1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "125000 50000"}, 2),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ("0::/pod", {"other/cpu.max": "100000 100000"}, 64),
        ("3:cpuset:/\n2:cpu,cpuacct:/job", v1("cpu,cpuacct/job", 400_000), 4),
        ("2:cpuacct,cpu:/docker/f00", v1("cpu", 200_000), 2),  # a container sees its own as the top
        ("1:cpu:/\n0::/", v1("cpu", -1), 64),
    ],
)
def test_a_cpu_quota_counts(host, membership, files, cores):
    host(membership, files)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_containers_memory_limit_counts(host, membership, file):
    host(membership, {file: 1_000_000, "memory.max": "max"})
    assert machine.memory_limit() == 1_000_000


@pytest.mark.parametrize(("quota", "threads", "collectors"), [(200_000, 2, 2), ("max", 8, 64)])
def test_threads_collectors_and_sweeps_follow_the_cores(
    host, sweeps_pool, quota, threads, collectors
):
    host("0::/", {"cpu.max": f"{quota} 100000"})
    settings = {"envs": 100, "replay.warmup_steps": 2000}
    config = resolve("der", settings={"env.id": "Catch"} | settings)
    plan = make_plan(config, inspect_env(config.env), Placement(device="cpu"))
    assert (hardware.default_threads(), len(plan.collector_groups)) == (threads, collectors)
    assert sweeps_pool(device="cpu").parallel == collectors


class Mps(TorchDispatchMode):
    """Refuses what Apple's GPU lacks, or has got wrong."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result, name = op(*args, **(kwargs or {})), op.__name__.partition(".")[0]
        tensors = [one for one in tree_leaves(args) if isinstance(one, torch.Tensor)]
        dtypes = {getattr(one, "dtype", None) for one in tree_leaves((args, result))}
        assert torch.float64 not in dtypes, op
        assert "grid_sampler" not in name
        if name in ("convolution", "native_batch_norm", "_fused_adam_"):
            assert all(one.is_contiguous() for one in tensors), op
        return result


@pytest.mark.parametrize(
    ("recipe", "env"), [("der", "Catch"), ("sac", "Reach"), ("ppo", "Catch"), ("tempal", "Catch")]
)
def test_on_mps_every_objective_learns_the_same_without_what_it_lacks(recipe, env, monkeypatch):
    names = ("psrl", "spr", "curl", "autoencoder") * (recipe != "tempal")
    settings = {f"objectives.{name}": {} for name in names}
    settings |= {"encoder.fusion": "late"} if names else {}
    expected = Pairing(recipe, settings, env=env).update()
    monkeypatch.setattr(mps, "is_mps", lambda device: True)
    pairing = Pairing(recipe, settings, env=env)
    with hardware.gpu_kernels(torch.device("cpu"), deterministic=False), Mps():
        found = pairing.update()
    assert_close(found, expected, rtol=1e-2, atol=1e-3)


def test_mps_computes_in_fp32_whatever_the_cpu_has(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert not hardware.has_bf16(torch.device("mps"))


@pytest.fixture
def short(monkeypatch):
    """A directory whose path leaves room for sockets. Python reads TMPDIR anew."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        monkeypatch.setattr(tempfile, "tempdir", None)
        monkeypatch.delenv("RAY_TMPDIR", raising=False)
        yield Path(directory)


def test_ray_works_in_ray_tmpdir_or_else_in_tmpdir(short, told_to_ray, monkeypatch):
    for variable, directory in (("TMPDIR", short), ("RAY_TMPDIR", short / "new")):
        monkeypatch.setenv(variable, str(directory))
        assert Path(told_to_ray()["_temp_dir"]).parent == directory
    assert list(short.rglob("rl-*")) == []


@pytest.mark.parametrize("system", ["linux", "darwin"])
def test_sockets_fit_however_long_the_directory_is(short, monkeypatch, system):
    monkeypatch.setattr("sys.platform", system)
    for parent in (short / ("é" * (size // 2) + "x" * (size % 2)) for size in range(1, 40)):
        monkeypatch.setenv("RAY_TMPDIR", str(parent))
        with ray_directory() as (path, made):
            name = f"{path}/session_2026-12-30_23-59-59_999999_4194304/sockets/plasma_store"
            validate_socket_filepath(name)
            assert Path(path).resolve().parent == parent.resolve()
        assert not any(map(os.path.exists, made))


def test_a_directory_that_cannot_be_made_is_named(short, monkeypatch):
    (short / "file").touch()
    monkeypatch.setenv("RAY_TMPDIR", str(short / "file" / "ray"))
    with pytest.raises(ConfigError, match=r"file/ray: Not a directory\. Set RAY_TMPDIR"):
        ray_directory().__enter__()
