"""How a sweep's runs share GPUs. The trials' updates are real, and CUDA's counts are invented."""

from types import SimpleNamespace

import pytest
import torch

from rl_cluster.monitoring.display import Display
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import make_plan
from rl_cluster.sweeps import gpu_sharing, pool
from rl_cluster.sweeps.grid import jobs, read_grid
from rl_repr.envs import inspect_env

GB = 10**9


def runs_per_gpu(monkeypatch, *, free, peaks):
    """For two methods on two tasks with two seeds. Each trial reports the next of `peaks`."""
    left = list(peaks)
    monkeypatch.setattr(gpu_sharing, "gpu_count", lambda _: len(free))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: (free[card] * GB, 80 * GB))
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda: left.pop(0) * GB)
    flags = {"env": "Catch,Track", "seeds": 2, "preset": "smoke"}
    placement, runs = Placement(inline=True, device="cpu", threads=1), {}
    for name, config in jobs(read_grid("der,ppo", flags, {})[1]):
        spec = inspect_env(config.env)
        runs[name] = gpu_sharing.Planned(config, spec, make_plan(config, spec, placement))
    found = gpu_sharing.runs_per_gpu(runs, 60, Display(quiet=False))
    assert left == []
    return found


@pytest.mark.parametrize(
    ("free", "peaks", "runs"),
    [
        ([80, 23], [1, 4], 3),  # 23 / (1.25 · 4 + 1)
        ([80], [1, 1], 8),
        ([10], [9, 1], 1),
    ],
)
def test_the_hungriest_method_must_fit_the_fullest_gpu(monkeypatch, free, peaks, runs):
    assert runs_per_gpu(monkeypatch, free=free, peaks=peaks) == runs


def test_after_a_failed_trial_no_runs_share(monkeypatch, capsys):
    assert runs_per_gpu(monkeypatch, free=[80], peaks=[1]) == 1
    assert "Its trial failed" in capsys.readouterr().err


def test_each_run_sees_only_the_least_busy_gpu(monkeypatch, tmp_path):
    given = []

    def start(command, *, env, **_):
        given.append(env["CUDA_VISIBLE_DEVICES"])
        number = len(given)

        def poll():
            """The first run ends once two are under way, and the others when all have begun."""
            return 0 if len(given) >= (2 if number == 1 else 4) else None

        stdin = SimpleNamespace(write=len, flush=list)
        return SimpleNamespace(stdin=stdin, poll=poll)

    monkeypatch.setattr(pool.subprocess, "Popen", start)
    monkeypatch.setattr(pool.Child, "started", lambda _: True)
    monkeypatch.setattr(pool.Child, "outcome", lambda *_, stopping: None)
    work = jobs(read_grid("der", {"env": "Catch", "seeds": 4}, {})[1])
    list(pool.Pool(tmp_path, lambda _: {}, 3, 60, ["4", "7"]).run(work, lambda: False))
    assert given == ["4", "7", "4", "4"]
