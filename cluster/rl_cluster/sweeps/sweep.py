"""`sweep`, which trains a grid of runs and continues where it stopped when called again."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_cluster.api.check import checked_spec
from rl_cluster.driver.provenance import changed_code, code_of
from rl_cluster.faults.interruption import listening_for_stop
from rl_cluster.faults.lost_output import forgiving_lost_output
from rl_cluster.monitoring import sweep_lock
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.monitor import Monitor
from rl_cluster.placement import ray_job
from rl_cluster.placement.flags import MOST_SECONDS, WAIT, Placement
from rl_cluster.placement.plan import Plan, make_plan
from rl_cluster.storage.contents import Contents
from rl_cluster.storage.working_copy import WorkingCopy, path_of
from rl_cluster.sweeps import earlier_runs
from rl_cluster.sweeps.gpu_sharing import Planned, runs_per_gpu
from rl_cluster.sweeps.grid import Job, jobs_and_names, read_grid
from rl_cluster.sweeps.pool import Pool
from rl_repr.analysis import sweep_names
from rl_repr.compute.devices import choose_device, gpu_count, gpu_ids
from rl_repr.compute.machine import memory_limit, usable_cores
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError
from rl_repr.remote import Place, locate
from rl_repr.runs.summary import read_summary
from rl_repr.user_code import Digests

_DRIVER_BYTES = 10**9  # a driver's memory, with room to write a checkpoint


def sweep(
    source: str | Path,
    *,
    env: str | Sequence[str] | None = None,
    data: str | Path | Sequence[str | Path] | None = None,
    seeds: int | str | Sequence[int] | None = None,
    preset: str | None = None,
    steps: int | None = None,
    frames: int | None = None,
    updates: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    parallel: int | None = None,
    dry_run: bool = False,
    allow_changed_code: bool = False,
    quiet: bool = False,
    **placement: Any,
) -> list[dict[str, Any]]:
    """Train every run of a grid that is not finished. The arguments are `rl-repr sweep`'s flags.

    Args:
        source: A sweep file, a shipped one's name, or recipes with commas between them.
        data, updates: Pretrain on these datasets for that long, instead of training on `env`.
        settings: Settings as `train` takes them, except that a list gives a run for each value.
        allow_changed_code: Continue unfinished runs even if the user's modules have changed.

    Returns:
        Each run's `directory`, `status` and `score`, and its `error` if it failed. The status is
        `finished`, `failed` or `stopped`; in a dry run, `finished`, `unfinished` or `new`.

    Raises:
        ConfigError: For bad input, before any run starts.
        KeyboardInterrupt, SystemExit: After a signal to stop, once every run has saved.
    """
    if sys.platform == "win32" and not dry_run:
        raise ConfigError(
            "A sweep stops its runs with signals that Windows lacks. Start each with "
            "`rl-repr train`, or use Linux or WSL."
        )
    flags: dict[str, Any] = {"env": env, "data": data, "seeds": seeds, "preset": preset}
    flags |= {"steps": steps, "frames": frames, "updates": updates}
    name, grid = read_grid(source, flags, dict(settings or {}))
    path = Path("runs", name) if out is None else locate(out)
    # The default must not depend on the machine, since the thread count changes how sums round.
    placement["threads"] = 1 if placement.get("threads") is None else placement["threads"]
    shared = Placement.from_flags(**placement)
    if parallel is not None and parallel < 1:
        raise ConfigError(f"--parallel cannot be {parallel}: it should be 1 or more.")
    if shared.metrics_port and parallel != 1:
        raise ConfigError(
            "Runs cannot share one --metrics-port. Leave it out: each takes a free port, and "
            "tells Prometheus which."
        )
    work, names = jobs_and_names(grid)
    results = {job.name: {"status": earlier_runs.work_left(job, path)} for job in work}
    left = [job for job in work if results[job.name]["status"] != "finished"]
    display = Display(quiet=quiet)
    _check_code(work, results, path, display, allowed=allow_changed_code)

    if not dry_run:
        display.say(f"{len(work):,} runs in {path}, of which {len(work) - len(left):,} finished")
        left.sort(key=lambda job: results[job.name]["status"] == "new")
        if left:
            results |= _run(
                left,
                names,
                path,
                shared,
                parallel,
                display,
                quiet=quiet,
                allow_changed_code=allow_changed_code,
            )
        else:
            with _opened(path, shared, display):
                sweep_names.record(path_of(path), names)
    return [_result(path / name, result) for name, result in results.items()]


def _check_code(
    work: list[Job], results: Mapping[str, Any], out: Place, display: Display, *, allowed: bool
) -> None:
    """Refuse to continue a run whose code has changed, and warn about finished ones."""
    codes, outdated = dict[str, Digests](), set[str]()
    for name, config in (job for job in work if results[job.name]["status"] != "new"):
        if (kind := repr((config.env.id, config.users_classes))) not in codes:
            codes[kind] = code_of(config)
        changed = earlier_runs.changed_since(out / name, codes[kind]) if codes[kind] else []
        if results[name]["status"] == "finished":
            outdated.update(
                changed, ["PSRL's flow loss"] * earlier_runs.has_earlier_flow_loss(out / name)
            )
        elif changed and not allowed:
            raise changed_code(out / name, changed)
    if outdated:
        display.warn(
            f"{', '.join(sorted(outdated))} changed since some of these runs finished. They are "
            "not run again, and a report keeps them apart from new ones."
        )


def _run(
    left: list[Job],
    names: Mapping[str, str | None],
    out: Place,
    shared: Placement,
    parallel: int | None,
    display: Display,
    *,
    quiet: bool,
    allow_changed_code: bool,
) -> dict[str, dict[str, Any]]:
    ray_job.check_job(local := path_of(out))
    Monitor(shared).close()  # to refuse a wrong host or URL once, not in every run
    if shared.address is None:
        device, warning = choose_device(shared.device)
        shared = shared.model_copy(update={"device": device})
        if warning:
            display.warn(warning)
    planned, results = _plans(left, shared), {}
    wait = max(shared.wait or WAIT, 60)
    with (
        forgiving_lost_output(),
        _opened(out, shared, display) as copy,
        sweep_lock.held(local),
        _cluster(shared, display) as (joined, has_gpus),
        ExitStack() as cleanup,
    ):
        sweep_names.record(local, names)
        per_gpu, learners = shared.runs_per_gpu or 1, shared.learners or 1
        alone = shared.inline or learners > 1 or 1 in (parallel, len(left))
        if has_gpus and not (shared.runs_per_gpu or alone):
            per_gpu = runs_per_gpu(planned, wait, display)
        plans = [one.plan for one in planned.values()]
        parallel = min(parallel or _default_parallel(shared, per_gpu, plans), len(left))
        ids = [] if shared.address else gpu_ids(shared.device)
        gpus = [
            ",".join(ids[i : i + learners]) for i in range(0, len(ids) - learners + 1, learners)
        ]
        if gpus and not shared.inline:
            parallel = min(parallel, len(gpus) * per_gpu)
        common = joined | {"redis": shared.redis, "runs_per_gpu": per_gpu}

        def instructions(job: Job) -> dict[str, Any]:
            flags = planned[job.name].plan.placement.model_dump() | common
            return {"placement": flags, "allow_changed_code": allow_changed_code}

        stop = cleanup.enter_context(listening_for_stop(quiet=quiet))
        bar = cleanup.enter_context(display.bar("sweep", len(left), "runs"))
        pool = Pool(out, instructions, parallel, wait, gpus)
        if copy:  # while the store is down, every run that was started would fail
            pool = replace(pool, may_start=copy.answers)
            copy.when_lost(stop.ask)
        display.say(f"Up to {parallel} at a time. Follow them with: rl-repr status {out}")
        with closing(
            pool.run(left, lambda: bool(stop) or sweep_lock.asked_to_stop(local))
        ) as ending:
            for child, outcome in ending:
                results[child.job.name] = outcome
                why = f" {outcome['error']} See {child.log}" if "error" in outcome else ""
                display.say(f"{child.job.name} {outcome['status']}.{why}")
                bar.show(len(results))
        if stop or sweep_lock.asked_to_stop(local):
            display.say("The sweep stopped. The same command goes on from here.")
            stop.leave()
    return results


class _SweepContents(Contents):
    patterns, request = (sweep_lock.LOCK, sweep_names.FILE, "logs/**/*.log"), sweep_lock.STOP


def _opened(
    out: Place, shared: Placement, display: Display
) -> AbstractContextManager[WorkingCopy | None]:
    """A sweep in an object store uploads its own files, and each run its own."""
    if isinstance(out, Path):
        return nullcontext()
    return WorkingCopy(out, _SweepContents, shared.seconds_to_wait, display.warn).opened()


def _plans(left: list[Job], shared: Placement) -> dict[str, Planned]:
    """Plan every run, trying each environment and user's class only once."""
    specs, plans = dict[str, EnvSpec](), {}
    for name, config in left:
        parts = config.agent.kind, config.users_classes, config.encoder, config.objectives
        kind = repr((config.env, config.data, *parts))
        try:
            if kind not in specs:
                specs[kind] = checked_spec(config, shared.patience)
            own = {"collectors": min(shared.collectors or 1, config.groups)}  # the flag is a limit
            plan = make_plan(config, specs[kind], shared.model_copy(update=own))
            plans[name] = Planned(config, specs[kind], plan)
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
    return plans


def _default_parallel(shared: Placement, per_gpu: int, plans: list[Plan]) -> int:
    """Return how many runs fit. On a cluster this machine need only hold their drivers."""
    if shared.address is not None:
        return max(memory_limit() // _DRIVER_BYTES // 2, 1)
    if shared.inline:
        return 1
    by_memory = memory_limit() // (max(plan.replay_bytes for plan in plans) + 3 * _DRIVER_BYTES)
    by_device = usable_cores() // (shared.threads or 1)
    if gpus := gpu_count(shared.device):
        by_device = gpus * per_gpu if shared.runs_per_gpu else min(gpus * per_gpu, by_device)
    return max(min(by_device // (shared.learners or 1), by_memory), 1)


@contextmanager
def _cluster(shared: Placement, display: Display) -> Iterator[tuple[dict[str, Any], bool]]:
    """Join any cluster. Yield the flags by which runs join it, and whether they will use CUDA."""
    if shared.address is None:
        yield {}, shared.device == "cuda"
        return
    import ray

    from rl_cluster.placement.nodes import nodes_at_most, unusable_gpus, wait_for_nodes
    from rl_cluster.runtimes.ray_connection import existing_ray

    with existing_ray(shared.address):
        wait_for_nodes(shared, display.say)
        unusable = unusable_gpus(shared.device, display.say)  # a run would say it only in its log
        has_gpus = any(node.get("GPU") for node in nodes_at_most(unusable))
        # Runs wait without limit, because only the sweep knows whether waiting is in vain.
        flags = {"address": ray.get_runtime_context().gcs_address, "nodes": 1, "wait": MOST_SECONDS}
        yield flags, has_gpus and shared.device in ("auto", "cuda")


def _result(directory: Place, result: Mapping[str, Any]) -> dict[str, Any]:
    summary = read_summary(directory) if result["status"] == "finished" else None
    score = summary.score.mean if summary and summary.score else None
    return {"directory": str(directory), **result, "score": score}
