"""Weights & Biases in its offline mode, and MLflow on a local database."""

import json
import struct
import sys
from pathlib import Path

import pytest

import rl_cluster
from conftest import read_metrics
from processes import wait_until
from rl_cluster.monitoring.loggers.services import mlflow_key
from rl_learner import Learner
from rl_repr import ConfigError
from stored_runs import HERE

RUN = Path("run")
SMALL = {"env.frame_size": 36, "replay.warmup_steps": 10, "log_every": 10}
SHORT = {"out": RUN, "steps": 20, "eval_episodes": 1, "settings": SMALL}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.delenv("WANDB_DIR", raising=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def wandb_records(file):
    """The records of a `.wandb` file, which is a LevelDB log after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record, block = file.read_bytes(), 7, b"", 32768
    while at + 7 <= len(data):
        if block - at % block < 7:
            at += block - at % block
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(record)
            record = b""


def curve(lines, name):
    return [(line["steps"], line[name]) for line in lines if name in line]


@pytest.mark.slow
def test_both_get_every_line_and_a_resume_continues_the_same_logged_run(train):
    both = {"wandb": "my-project", "mlflow": "My experiment"}
    train(**SHORT, **both)
    rl_cluster.resume(RUN, steps=30, **HERE)  # its lines are sent late
    rl_cluster.resume(RUN, steps=40, **HERE, **both)
    lines = read_metrics(RUN)
    assert [steps for steps, _ in curve(lines, "loss/total")] == [20, 30, 40]

    files = sorted(RUN.glob("loggers/wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    [(_, project)] = {(one.run.run_id, one.run.project) for one in records if one.HasField("run")}
    assert (len(files), project) == (2, "my-project")
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item}
        for one in records
        if one.HasField("history")
    ]
    assert [row["_step"] for row in rows] == list(range(len(lines)))
    assert [{k: x for k, x in row.items() if k[0] != "_"} for row in rows] == lines

    from mlflow import MlflowClient

    client = MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("My experiment").experiment_id])
    assert (run.info.run_name, run.info.status) == ("der Catch seed 0", "FINISHED")
    assert (run.data.params["steps"], run.data.tags["steps"]) == ("20", "40")
    for name in ("loss/total", "eval/mean"):
        history = client.get_metric_history(run.info.run_id, name)
        assert sorted((one.step, one.value) for one in history) == curve(lines, name)


@pytest.mark.slow
def test_after_a_rollback_the_repeated_steps_are_sent_too(train, monkeypatch):
    original, faults = Learner.train, [MemoryError()]

    def fail_once(self, steps, *rest):
        if steps == 35 and faults:
            raise faults.pop()
        return original(self, steps, *rest)

    def wait_until_sent(event):
        record = RUN / "loggers/wandb.json"
        size = (RUN / "metrics.jsonl").stat().st_size
        wait_until(lambda: record.exists() and json.loads(record.read_bytes())["bytes"] == size)

    monkeypatch.setattr(Learner, "train", fail_once)
    train(**SHORT | {"steps": 40}, checkpoint_every=20, wandb="p", on_log=wait_until_sent)
    [file] = RUN.glob("loggers/wandb/offline-run-*/*.wandb")
    items = [item for record in wandb_records(file) for item in record.history.item]
    steps = [int(one.value_json) for one in items if "steps" in (one.key, *one.nested_key)]
    assert steps == [10, 20, 30, 30, 40, 40]  # the last line is the evaluation's


@pytest.mark.slow
def test_a_failed_logger_warns_without_the_password_and_the_run_is_sent_later(
    train, monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "unknown://me:hunter2@127.0.0.1")
        summary = train(**SHORT, mlflow="e", wandb="no/slashes", quiet=False).summary
    said = capsys.readouterr().err
    assert summary["status"] == "finished"
    assert said.count("The mlflow logger failed.") == said.count("The wandb logger failed.") == 1
    assert "unknown://127.0.0.1" in said
    assert "hunter2" not in said + (RUN / "loggers/mlflow.log").read_text()

    assert rl_cluster.resume(RUN, wandb="p", **HERE).summary == summary
    [file] = RUN.glob("loggers/wandb/offline-run-*/*.wandb")
    assert sum(one.HasField("history") for one in wandb_records(file)) == len(read_metrics(RUN))


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_package_is_refused_with_the_name_of_its_extra(train, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ConfigError, match=rf"--{name} needs .*\[{name}\]"):
        train(**SHORT, **{name: "project"})
    assert not RUN.exists()


@pytest.mark.slow
def test_mlflow_takes_any_name_and_different_ones_stay_apart():
    from mlflow.utils.validation import _validate_metric_name

    names = ["a%", "a$", "a_", "", "../x", "a//b", ".", "x.", "größe", "y" * 300, "y" * 301]
    keys = {mlflow_key(f"train/info/{name}") for name in names}
    assert len(keys) == len(names)
    for key in keys:
        _validate_metric_name(key)
    assert mlflow_key("train/info/is_success") == "train/info/is_success"
