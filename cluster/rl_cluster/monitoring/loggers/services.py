"""The clients of Weights & Biases and MLflow, which only a logger's own process imports."""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock

from rl_repr.runs.metrics import curves

Line = dict[str, float]
Entries = Mapping[str, Any]

_LONGEST_MLFLOW_KEY = 250


class Service(Protocol):
    """It is built from a project, the run's directory, its flat settings, and a record.

    The record is stored in the run. A service keeps there what it needs to continue its logged run,
    and clears it if it has to begin another.
    """

    def log(self, lines: list[Line]) -> None: ...

    def finish(self, summary: Entries) -> None: ...


class WeightsAndBiases:
    def __init__(self, project: str, directory: Path, settings: Entries, record: dict) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._record = record
        self._run = wandb.init(
            project=project,
            id=record.setdefault("id", uuid.uuid4().hex[:12]),
            resume="allow",
            name=os.environ.get("WANDB_NAME") or _title(settings),
            dir=os.environ.get("WANDB_DIR") or directory / "loggers",
            config=dict(settings),
            allow_val_change=True,
            settings=wandb.Settings(console="off"),
        )
        self._run.define_metric("*", step_metric="steps")
        self._run.define_metric("pretraining/*", step_metric="pretraining/updates")

    def log(self, lines: list[Line]) -> None:
        # W&B drops a row whose own step has been passed, so that step counts rows, not `steps`.
        for line in lines:
            row = self._record.get("rows", 0)
            self._run.log(line, step=row, commit=True)
            self._record["rows"] = row + 1

    def finish(self, summary: Entries) -> None:
        self._run.summary.update(_outcome(summary))
        self._run.finish(exit_code=int(summary["status"] not in ("finished", "stopped")))


class MLflow:
    def __init__(self, project: str, directory: Path, settings: Entries, record: dict) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow
        from mlflow.entities import Param, RunTag

        # A sweep's runs would otherwise all create the tables of a new database at once.
        uri = mlflow.get_tracking_uri()
        database = uri.removeprefix("sqlite:///")
        with nullcontext() if database == uri else FileLock(f"{database}.lock"):
            self._client = mlflow.MlflowClient()
            run = self._earlier_run(record)
            if run is None:
                record.clear()
                experiment = mlflow.set_experiment(project).experiment_id
                tags = {"directory": str(directory)}
                run = self._client.create_run(experiment, tags=tags, run_name=_title(settings))
        self._id = record["id"] = run.info.run_id
        self._client.update_run(self._id, status="RUNNING")

        # A parameter cannot change, so a setting that a resume has changed becomes a tag.
        now, before = {mlflow_key(key): str(x) for key, x in settings.items()}, run.data.params
        new = [Param(key, x) for key, x in now.items() if key not in before]
        changed = [RunTag(key, x) for key, x in now.items() if before.get(key, x) != x]
        self._client.log_batch(self._id, params=new, tags=changed)

    def log(self, lines: list[Line]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [
            Metric(mlflow_key(name), value, now, step)
            for step, values in map(curves, lines)
            for name, value in values.items()
        ]
        self._client.log_batch(self._id, metrics)

    def finish(self, summary: Entries) -> None:
        for key, value in _outcome(summary).items():
            self._client.set_tag(self._id, key, value)
        statuses = {"finished": "FINISHED", "failed": "FAILED"}
        self._client.set_terminated(self._id, statuses.get(summary["status"], "KILLED"))

    def _earlier_run(self, record: dict) -> Any:
        """None if there is none, or if it was deleted or logged to another server."""
        from mlflow.exceptions import MlflowException

        if "id" not in record:
            return None
        try:
            run = self._client.get_run(record["id"])
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None


SERVICES: dict[str, Callable[[str, Path, Entries, dict], Service]] = {
    "wandb": WeightsAndBiases,
    "mlflow": MLflow,
}


def mlflow_key(name: str) -> str:
    """The name if MLflow takes it, or else a tamed one that a digest keeps apart from others."""
    parts = [re.sub(r"[^\w. -]|[. ]$", "_", part) or "_" for part in name.split("/")]
    tamed = "/".join(parts)
    if tamed == name and len(name) <= _LONGEST_MLFLOW_KEY:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:6]
    return f"{tamed[: _LONGEST_MLFLOW_KEY - 7]}-{digest}"


def _title(settings: Entries) -> str:
    method = settings.get("name") or settings["recipe"]
    return f"{method} {settings['env.id']} seed {settings['seed']}"


def _outcome(summary: Entries) -> dict[str, Any]:
    return {key: summary.get(key) for key in ("status", "restarts", "weights_sha256")}
