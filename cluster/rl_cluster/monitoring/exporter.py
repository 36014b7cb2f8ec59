"""A run's Prometheus endpoint, and the file by which Prometheus finds it."""

import json
import os
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, start_http_server

from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.progress import RunProgress
from rl_cluster.runtimes.stopwatch import Usage
from rl_repr.errors import ConfigError
from rl_repr.files import write_whole
from rl_repr.runs.checkpoint import CHECKPOINTS, newest_first

TARGETS_VARIABLE = "RL_REPR_TARGETS"
TARGETS = "/tmp/rl-repr-targets"  # where the shipped Prometheus looks

# A name that ends in _total is a counter of this process's work, which no rollback lowers.
METRICS = {
    "steps_total": "Agent steps taken",
    "frames_total": "Emulator or simulator steps taken",
    "updates_total": "Gradient updates made",
    "collector_steps_total": "Agent steps taken by one collector",
    "collector_frames_total": "Emulator or simulator steps taken by one collector",
    "work_seconds_total": "Time that a worker or the driver has spent computing",
    "wait_seconds_total": "Time that a worker or the driver has spent waiting for another",
    "restarts_total": "Faults that the run has recovered from",
    "reached_steps": "The step that the run has reached",
    "budget_steps": "The step at which the run ends",
    "replay_fill_ratio": "The share of a replay shard that is filled",
    "weight_lag_versions": "The most versions by which a collector's weights recently trailed",
    "gpu_memory_bytes": "GPU memory that torch has reserved for the learner, or 0 on a CPU",
    "checkpoint_age_seconds": "Time since the newest checkpoint",
    "progress_age_seconds": "Time since training, pretraining or evaluation last advanced",
    "score": "The score of the latest training episodes, and of the latest evaluation",
    "loss": "The latest value of each loss",
    "diagnostic": "The latest value of every other metric in metrics.jsonl",
}

_SCORES = {"train/score": "train", "eval/mean": "eval"}
_OF_EPISODES = ("train/", "eval/")
_ALREADY_EXPORTED = ("steps", "frames", "updates", "steps_per_second")

_Sample = tuple[str, float, dict[str, str]]


class Exporter:
    """Serves a run's metrics, which it computes only when Prometheus asks for them."""

    _progress: RunProgress | None = None

    def __init__(self, host: str, port: int) -> None:
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"Cannot serve metrics on port {port} (--metrics-port) of {host} (--metrics-host): "
                f"{getattr(error, 'strerror', error)}. Choose another; port 0 takes any free one."
            ) from error
        host = socket.gethostname() if host in ("0.0.0.0", "::") else host
        self.address = f"{f'[{host}]' if ':' in host else host}:{self._server.server_port}"

    @contextmanager
    def serving(self, progress: RunProgress, display: Display) -> Iterator[None]:
        """List the run as a target. A killed run stays listed, so Prometheus reports it as down."""
        folder = targets_folder()
        target, self._progress = folder / f"{progress.id}.json", progress
        try:
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
                folder.chmod(0o1777)  # as /tmp is, so that one Prometheus serves every user
            entry = {"targets": [self.address], "labels": _identity(progress)}
            write_whole(target, json.dumps([entry]).encode(), mode=0o644)
        except OSError as error:
            display.warn(
                f"Prometheus will not find this run, since {folder} cannot be written: "
                f"{error.strerror}. Set {TARGETS_VARIABLE} to another directory."
            )
        try:
            yield
        finally:
            self._progress = None
            with suppress(OSError):
                target.unlink()

    def collect(self) -> Iterable[Metric]:
        if (progress := self._progress) is None:
            return []
        families = {
            name: Metric(f"rl_repr_{name.removesuffix('_total')}", about, _kind(name))
            for name, about in METRICS.items()
        }
        identity = _identity(progress)
        for name, value, labels in (
            *_run_samples(progress),
            *_workers_samples(progress),
            *_learning_samples(progress),
        ):
            families[name].add_sample(f"rl_repr_{name}", identity | labels, value)
        return families.values()

    def close(self) -> None:
        with suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)  # or it would sleep for half a second
        self._server.shutdown()
        self._server.server_close()


def targets_folder() -> Path:
    """Return the directory in which runs list themselves as Prometheus targets.

    Prometheus cannot follow a TMPDIR that differs by user or job, so its own directory is preferred
    if whoever set it up has made one. Otherwise the run uses TMPDIR, and needs no /tmp.
    """
    if chosen := os.environ.get(TARGETS_VARIABLE):
        return Path(chosen).expanduser()
    with suppress(OSError):
        if Path(TARGETS).is_dir():
            return Path(TARGETS)
    return Path(tempfile.gettempdir(), Path(TARGETS).name)


def _kind(name: str) -> str:
    return "counter" if name.endswith("_total") else "gauge"


def _identity(progress: RunProgress) -> dict[str, str]:
    run = progress.status()
    name = f"{run.recipe} {run.env} seed {run.seed} {run.id}"
    return {"run": name, "recipe": run.recipe, "env": run.env, "seed": str(run.seed)}


def _run_samples(progress: RunProgress) -> Iterator[_Sample]:
    yield "steps_total", progress.done["steps"], {}
    yield "frames_total", progress.config.frames_in(progress.done["steps"]), {}
    yield "updates_total", progress.done["updates"], {}
    yield "restarts_total", progress.recorded().restarts, {}
    yield "reached_steps", progress.steps, {}
    yield "budget_steps", progress.config.steps, {}
    yield "progress_age_seconds", progress.seconds_since_progress, {}
    with suppress(IndexError, OSError):
        saved = newest_first(progress.directory / CHECKPOINTS)[0].stat().st_mtime
        yield "checkpoint_age_seconds", time.time() - saved, {}


def _workers_samples(progress: RunProgress) -> Iterator[_Sample]:
    config = progress.config
    stored = config.stream_lengths(progress.steps) - config.stream_lengths(progress.replay_from)
    driver = {"role": "driver", "worker": "driver", "node": socket.gethostname()}
    yield from _time_samples(progress.driver.usage(), driver)
    for name, (worker, node, env_ids) in progress.workers.items():
        labels = {"role": (role := name.partition(" ")[0]), "worker": name, "node": node}
        if role == "collector":
            yield "collector_steps_total", progress.done[name], labels
            yield "collector_frames_total", progress.done[name] * config.env.action_repeat, labels
        if (usage := worker.usage()) is None:
            continue
        yield from _time_samples(usage, labels)
        if role == "learner":
            yield "gpu_memory_bytes", usage.gpu_bytes, labels
        if role == "shard":
            fill = (stored[env_ids] / config.ring_per_env).clip(max=1).mean()
            yield "replay_fill_ratio", float(fill), labels


def _time_samples(usage: Usage, labels: dict[str, str]) -> Iterator[_Sample]:
    yield "work_seconds_total", usage.worked, labels
    yield "wait_seconds_total", usage.waited, labels


def _learning_samples(progress: RunProgress) -> Iterator[_Sample]:
    for name, value in progress.recorded().metrics.items():
        if name in _SCORES:
            yield "score", value, {"games": _SCORES[name]}
        elif name == "weight_lag":
            yield "weight_lag_versions", value, {}
        elif name not in _ALREADY_EXPORTED:
            is_loss = "loss" in name.split("/") and not name.startswith(_OF_EPISODES)
            yield "loss" if is_loss else "diagnostic", value, {"name": name}
