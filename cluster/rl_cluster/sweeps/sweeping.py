"""`sweep`: a table of runs. Running it again goes on where it was."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rl_cluster.api.preflight import checked_spec
from rl_cluster.driver.provenance import changed_code, code_of
from rl_cluster.faults.interruption import listening_for_stop
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.monitor import Monitor
from rl_cluster.placement import ray_job
from rl_cluster.placement.flags import MOST_SECONDS, WAIT, Placement
from rl_cluster.placement.plan import Plan, make_plan
from rl_cluster.sweeps import folder
from rl_cluster.sweeps.grid import Job, jobs, read_grid
from rl_cluster.sweeps.pool import Pool
from rl_repr.compute.devices import choose_device, gpu_count
from rl_repr.compute.machine import memory_limit, usable_cores
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError
from rl_repr.runs.summary import read_summary
from rl_repr.user_code import Digests

_DRIVER_BYTES = 10**9  # with room to write a checkpoint


def sweep(
    source: str | Path,
    *,
    env: str | Sequence[str] | None = None,
    seeds: int | str | Sequence[int] | None = None,
    preset: str | None = None,
    steps: int | None = None,
    frames: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    parallel: int | None = None,
    dry_run: bool = False,
    allow_changed_code: bool = False,
    quiet: bool = False,
    **placement: Any,
) -> list[dict[str, Any]]:
    """Run every combination that is not finished. The arguments are those of `rl-repr sweep`.

    Args:
        source: A sweep file, a shipped one's name, or recipes with commas between them.
        settings: As for `train`, except that a list is one more axis.
        allow_changed_code: As for `resume`.

    Returns:
        Each run's `directory`, `status` and `score`, and its `error` if it failed. The status is
        `finished`, `failed` or `stopped`; in a dry run, `finished`, `unfinished` or `new`.

    Raises:
        ConfigError: For bad input, before any run starts.
        KeyboardInterrupt, SystemExit: After Ctrl-C or SIGTERM, once every run has saved.
    """
    if sys.platform == "win32" and not dry_run:
        raise ConfigError(
            "A sweep stops its runs with signals that Windows lacks. Start each with "
            "`rl-repr train`, or use Linux or WSL."
        )
    flags = {"env": env, "seeds": seeds, "preset": preset, "steps": steps, "frames": frames}
    name, grid = read_grid(source, flags, dict(settings or {}))
    path = Path("runs", name) if out is None else Path(out).expanduser()
    # A constant, since the thread count changes how sums round.
    placement["threads"] = 1 if placement.get("threads") is None else placement["threads"]
    shared = Placement.from_flags(**placement)
    if parallel is not None and parallel < 1:
        raise ConfigError(f"--parallel cannot be {parallel}: it should be 1 or more.")
    if shared.metrics_port and parallel != 1:
        raise ConfigError(
            "Runs cannot share one --metrics-port. Leave it out: each takes a free port, and "
            "tells Prometheus which."
        )
    work = jobs(grid)
    results = {job.name: {"status": folder.work_left(job, path)} for job in work}
    left = [job for job in work if results[job.name]["status"] != "finished"]
    display = Display(quiet=quiet)
    _check_code(work, results, path, display, allowed=allow_changed_code)

    if not dry_run:
        display.say(f"{len(work):,} runs in {path}, of which {len(work) - len(left):,} finished")
        left.sort(key=lambda job: results[job.name]["status"] == "new")
        if left:
            results |= _run(
                left,
                path,
                shared,
                parallel,
                display,
                quiet=quiet,
                allow_changed_code=allow_changed_code,
            )
    return [_described(path / name, result) for name, result in results.items()]


def _check_code(
    work: list[Job], results: Mapping[str, Any], out: Path, display: Display, *, allowed: bool
) -> None:
    """No run goes on under other code unasked. A report tells the finished ones apart."""
    codes, outdated = dict[str, Digests](), set[str]()
    for name, config in (job for job in work if results[job.name]["status"] != "new"):
        if (kind := repr((config.env.id, config.users_classes))) not in codes:
            codes[kind] = code_of(config)
        changed = folder.changed_since(out / name, codes[kind]) if codes[kind] else []
        if results[name]["status"] == "finished":
            outdated.update(
                changed, ["PSRL's flow loss"] * folder.has_earlier_flow_loss(out / name)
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
    out: Path,
    shared: Placement,
    parallel: int | None,
    display: Display,
    *,
    quiet: bool,
    allow_changed_code: bool,
) -> dict[str, dict[str, Any]]:
    ray_job.check_job(out)
    Monitor(shared).close()  # to refuse a wrong host or URL once, not in every run
    if shared.address is None:
        device, warning = choose_device(shared.device)
        shared = shared.model_copy(update={"device": device})
        if warning:
            display.warn(warning)
    plans, results = _plans(left, shared), {}
    parallel = min(parallel or _default_parallel(shared, list(plans.values())), len(left))
    with (
        folder.owning(out),
        _cluster(shared, parallel * max(plan.cpus for plan in plans.values()), display) as joined,
        listening_for_stop(quiet=quiet) as stop,
        display.bar("sweep", len(left), "runs") as bar,
    ):

        def order(job: Job) -> dict[str, Any]:
            flags = plans[job.name].placement.model_dump() | joined | {"redis": shared.redis}
            private = bool(joined) and shared.address is None
            return {
                "placement": flags,
                "private_home": str(Path.home()) if private else None,
                "allow_changed_code": allow_changed_code,
            }

        pool = Pool(out, order, parallel, max(shared.wait or WAIT, 60))
        display.say(f"Up to {parallel} at a time. Follow them with: rl-repr status {out}")
        with closing(pool.run(left, lambda: bool(stop) or folder.asked_to_stop(out))) as ending:
            for child, outcome in ending:
                results[child.job.name] = outcome
                why = f" {outcome['error']} See {child.log}" if "error" in outcome else ""
                display.say(f"{child.job.name} {outcome['status']}.{why}")
                bar.show(len(results))
        if stop or folder.asked_to_stop(out):
            display.say("The sweep stopped. The same command goes on from here.")
            stop.leave()
    return results


def _plans(left: list[Job], shared: Placement) -> dict[str, Plan]:
    """Try each environment and each user's class once. `--collectors` is the most for a run."""
    specs, plans = dict[str, EnvSpec](), {}
    for name, config in left:
        kind = repr(
            (config.env, config.agent.kind, config.users_classes, config.encoder, config.objectives)
        )
        try:
            if kind not in specs:
                specs[kind] = checked_spec(config, shared.patience)
            own = {"collectors": min(shared.collectors or 1, config.groups)}
            plans[name] = make_plan(config, specs[kind], shared.model_copy(update=own))
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
    return plans


def _default_parallel(shared: Placement, plans: list[Plan]) -> int:
    """On a cluster Ray decides, so this machine need only hold the drivers."""
    if shared.address is not None:
        return max(memory_limit() // _DRIVER_BYTES // 2, 1)
    if shared.inline:
        return 1
    by_memory = memory_limit() // (max(plan.replay_bytes for plan in plans) + 3 * _DRIVER_BYTES)
    by_gpus = gpu_count(shared.device) * shared.runs_per_gpu
    by_device = by_gpus or usable_cores() // (shared.threads or 1)
    return max(min(by_device, by_memory), 1)


@contextmanager
def _cluster(shared: Placement, cpus: float, display: Display) -> Iterator[dict[str, Any]]:
    """The flags by which a run joins the others, on the user's cluster or on a private Ray."""
    if shared.inline:
        yield {}
        return
    import ray

    from rl_cluster.placement.nodes import await_nodes, unusable_gpus
    from rl_cluster.runtimes.ray_connection import existing_ray, private_ray

    cpus = math.ceil((shared.threads or 1) * cpus)  # no less than every learner's threads
    with (
        existing_ray(shared.address)
        if shared.address
        else private_ray(cpus, gpu_count(shared.device))
    ):
        await_nodes(shared, display.say)
        if shared.address:
            unusable_gpus(shared.device, display.say)  # a run would say it only in its log
        # Runs wait without limit, because only the sweep knows whether waiting is in vain.
        yield {"address": ray.get_runtime_context().gcs_address, "nodes": 1, "wait": MOST_SECONDS}


def _described(directory: Path, result: Mapping[str, Any]) -> dict[str, Any]:
    score = read_summary(directory).get("score") if result["status"] == "finished" else None
    return {"directory": str(directory), **result, "score": score and score["mean"]}
