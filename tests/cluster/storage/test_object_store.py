"""Runs and sweeps in a real S3 server."""

import json
import os
import shutil
import signal
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import pytest
from pyarrow.fs import FileSystem

import rl_cluster
import rl_repr
from conftest import RL_REPR
from processes import survivors, wait_until
from rl_cluster.api.stored_run import RunContents
from rl_cluster.driver import replay_files
from rl_cluster.storage import lease
from rl_cluster.storage.lease import Lease, LeaseLost
from rl_cluster.storage.working_copy import path_of
from rl_cluster.sweeps.pool import Pool
from rl_repr import ConfigError
from rl_repr.errors import StoreError
from rl_repr.remote import Remote, locate
from rl_repr.runs.checkpoint import load_newest, newest_first
from servers import free_port, minio, needs
from stored_runs import HERE

SMALL = {"env.frame_size": 36, "replay.warmup_steps": 40, "log_every": 10}
PORT = free_port()
VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{PORT}",
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_ROOT_USER": "tester",
    "MINIO_ROOT_PASSWORD": "not-a-secret",
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
}


def with_a_server(test):
    return pytest.mark.slow(needs("minio")(test))


class Store:
    def __init__(self, folder):
        self._folder, self._running, self._names = folder, ExitStack(), count()

    def start(self):
        self._running.enter_context(minio(PORT, self._folder))

    def stop(self):
        self._running.close()

    def new_place(self):
        return locate(f"s3://runs/my runs/{next(self._names)}")

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in VARIABLES.items():
            patch.setenv(name, value)
        (store := Store(tmp_path_factory.mktemp("s3") / "data")).start()
        try:
            FileSystem.from_uri("s3://runs?allow_bucket_creation=true")[0].create_dir("runs")
            yield store
        finally:
            store.stop()


@pytest.fixture
def place(store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "machine"))
    return store.new_place()


def wipe_the_machine():
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])


def summary_of(directory):
    with suppress(FileNotFoundError):
        return json.loads((directory / "summary.json").read_bytes())
    return {"steps": 0}


def timeless(directory):
    lines = map(json.loads, (directory / "metrics.jsonl").read_bytes().splitlines())
    return [line | {"steps_per_second": 0} for line in lines]


@with_a_server
def test_every_command_reads_a_run_from_the_store(train, cli, place):
    arguments = {"steps": 60, "eval_every": 30, "settings": SMALL}
    run, local = train(out=str(place), **arguments), train(**arguments)
    assert (run.directory, summary_of(place)) == (str(place), run.summary)
    assert run.summary["weights_sha256"] == local.summary["weights_sha256"]
    assert not (path_of(place) / "checkpoints").exists()  # the disk is free again
    wipe_the_machine()

    assert json.loads(cli("eval", place, "--json").stdout) == run.summary["score"]
    assert rl_cluster.evaluate(f"{place}/best", quiet=True)["checkpoint"] == "best"
    assert rl_cluster.evaluate(str(place), step=60, quiet=True)["steps"] == 60
    assert rl_repr.load_policy(str(place)) is not None
    (status,) = rl_cluster.status(str(place))
    assert (status["status"], status["directory"]) == ("finished", str(place))
    ours, theirs = (rl_cluster.report(x, quiet=True)["groups"] for x in (place, local.directory))
    assert json.dumps(ours).replace(str(place), str(local.directory)) == json.dumps(theirs)
    assert not path_of(place).exists()

    for name in place.entries():  # as `aws s3 sync` would
        Path("copy", name).parent.mkdir(parents=True, exist_ok=True)
        Path("copy", name).write_bytes((place / name).read_bytes())
    digests = {
        rl_cluster.resume(x, steps=70, **HERE).summary["weights_sha256"]
        for x in ("copy", place, local.directory)
    }
    assert len(digests) == 1
    with pytest.raises(ConfigError, match="exists and is not an empty"):
        train(out=str(place))
    with pytest.raises(ConfigError, match="holds no run"):
        rl_cluster.resume(str(place / "other"))


@with_a_server
def test_replay_is_uploaded_once_and_a_half_uploaded_checkpoint_does_not_count(
    train, place, monkeypatch
):
    monkeypatch.setattr(replay_files, "_LEAST_PIECE_BYTES", 0)
    train(out=str(place), steps=60, settings=SMALL)
    written, write = [], Remote.write_bytes

    def fail_at_the_manifest(self, data):
        if self.name == "manifest.json" and self.parent.name.endswith("80"):
            raise StoreError("The store is gone.")
        written.append(self.name)
        write(self, data)

    with monkeypatch.context() as patch:
        patch.setattr(Remote, "write_bytes", fail_at_the_manifest)
        with pytest.raises(StoreError, match="Resuming on this machine uploads it"):
            rl_cluster.resume(place, steps=80, wait=0, **HERE)
    whole = summary_of(path_of(place))
    old = load_newest(place / "checkpoints")
    assert (whole["steps"], old.state["steps"]) == (80, 60)
    assert old.checksums["replay-0000-000000000000.arrow"] not in written

    unsent = load_newest(path_of(place) / "checkpoints").checksums["networks.safetensors"]
    (place / "objects" / unsent).write_bytes(b"")  # as an interrupted upload may leave it
    assert rl_cluster.resume(place, **HERE).summary == whole == summary_of(place)  # it only uploads
    new = load_newest(place / "checkpoints")
    assert new.checksums["replay-0000-000000000060.arrow"] in written
    assert new.arrays("networks")

    (place / "objects" / new.checksums["learner.safetensors"]).write_bytes(b"cut short")
    again = rl_cluster.resume(place, steps=90, **HERE).summary
    assert again["resumes"][-1]["steps"] == 60
    assert rl_cluster.resume(place, steps=100, **HERE).summary["resumes"][-1]["steps"] == 90


@with_a_server
@pytest.mark.parametrize("outage", [3, pytest.param(60, marks=pytest.mark.long)])
def test_a_run_outlives_its_store_being_down_and_then_its_machine(
    train, store, place, outage, monkeypatch
):
    Path("slow").touch()
    steps = 300 + 50 * outage
    flags = f"--env faulty:Cued-v0 --preset smoke --steps {steps} --checkpoint-every 30 --threads 1"
    flags += "".join(f" {key}={value}" for key, value in SMALL.items())
    command = [RL_REPR, "train", "der", *flags.split(), "--resume", "--out", str(place)]
    with Path("errors.txt").open("w") as errors:
        process = psutil.Popen(command, stderr=errors)
    try:
        wait_until(lambda: summary_of(place)["steps"] >= 30, process)
        with store.down():
            before = summary_of(path_of(place))["steps"]
            time.sleep(outage)
            wait_until(
                lambda: "until it can be uploaded" in Path("errors.txt").read_text(), process
            )
            reached = summary_of(path_of(place))["steps"]
            assert reached > before + 10 * outage  # training has not waited
        wait_until(lambda: load_newest(place / "checkpoints").state["steps"] >= reached, process)
        workers = process.children(recursive=True)
    finally:
        process.kill()
    assert survivors(workers) == []
    wipe_the_machine()
    Path("slow").unlink()
    monkeypatch.setattr(lease, "SECONDS", 2)

    arguments = {"env": "faulty:Cued-v0", "steps": steps, "checkpoint_every": 30, "settings": SMALL}
    run, calm = train(out=str(place), resume=True, **arguments), train(**arguments)

    assert run.summary["resumes"][0]["steps"] >= reached
    assert run.summary["weights_sha256"] == calm.summary["weights_sha256"]
    assert timeless(place) == timeless(calm.directory)
    kept = newest_first(place / "checkpoints")
    needed = {
        x
        for one in kept
        for x in json.loads((one / "manifest.json").read_bytes())["sha256"].values()
    }
    assert (len(kept), needed) == (3, (place / "objects").entries().keys())
    assert len([name for name in place.entries() if "tfevents" in name]) == 1


@with_a_server
def test_a_second_machine_is_refused_and_can_stop_the_first(train, cli, place, monkeypatch):
    flags = "--env Catch --preset smoke --steps 1e6 --inline --threads 1 env.frame_size=36"
    with Path("errors.txt").open("w") as errors:
        process = psutil.Popen(
            [RL_REPR, "train", "der", *flags.split(), "--out", str(place)], stderr=errors
        )
    try:
        wait_until(
            lambda: (place / ".heartbeat").is_file() and "status" in summary_of(place), process
        )
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path("second").absolute()))
        result = cli("resume", place, "--inline")
        assert (result.returncode, "Another process is running" in result.stderr) == (2, True)

        (stopped,) = rl_cluster.stop(str(place))
        assert stopped["status"] == "stopped"
        assert load_newest(place / "checkpoints").state["steps"] == stopped["steps"] > 0
        assert process.wait() == 128 + signal.SIGTERM
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@with_a_server
def test_a_working_copy_neither_overwrites_newer_work_nor_loses_its_own(
    train, cli, place, monkeypatch
):
    def without_uploading(steps):
        with monkeypatch.context() as patch:
            patch.setattr(RunContents, "upload", lambda _: Path("gone").read_bytes())
            with pytest.raises(StoreError):
                rl_cluster.resume(place, steps=steps, wait=0, **HERE)

    train(out=str(place), steps=60, settings=SMALL)
    without_uploading(70)
    for file in path_of(place).iterdir():  # to free the disk
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    again = train(out=str(place), resume=True, steps=65, settings=SMALL).summary
    assert again["resumes"] == [{"steps": 60, "steps_lost": 0}]

    without_uploading(80)
    (other := Lease(place)).take("elsewhere")
    other.release()
    assert "was never uploaded" in cli("resume", place, "--inline", "--threads", 1).stderr
    (aside,) = path_of(place).parent.glob("*.unsent-*")
    assert load_newest(aside / "checkpoints").state["steps"] == 80


@with_a_server
def test_a_repeated_signal_does_not_cut_the_last_upload_short(train, place, monkeypatch):
    upload = RunContents.upload

    def signalled(self):
        if summary_of(path_of(place)).get("status") == "finished":
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGTERM)
        upload(self)

    monkeypatch.setattr(RunContents, "upload", signalled)
    monkeypatch.setattr(RunContents, "is_urgent", lambda _: False)
    assert train(out=str(place), steps=50, settings=SMALL).summary == summary_of(place)


@with_a_server
def test_of_many_contenders_one_gets_the_lease_and_a_sleeper_finds_it_gone(place, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 4)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.2)
    leases, held, refused = [Lease(place) for _ in range(6)], [], []

    def contend(number):
        try:
            leases[number].take(f"writer{number}")
        except ConfigError:
            return refused.append(number)
        held.append(leases[number])
        while len(held) + len(refused) < len(leases):
            leases[number].confirm()
            time.sleep(0.05)

    threads = [threading.Thread(target=contend, args=[number]) for number in range(len(leases))]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(held) == 1

    (successor := Lease(place)).take("successor")  # once the first has run out
    successor.release()
    with pytest.raises(LeaseLost):
        held[0].confirm()
    assert not lease.is_leased(place)


@with_a_server
def test_a_sweep_goes_on_from_the_store_on_another_machine(place):
    arguments = {"env": "Catch", "preset": "smoke", "steps": 50, "settings": SMALL, "quiet": True}
    arguments |= {"out": str(place), "inline": True}
    (first,) = rl_cluster.sweep("der", seeds=1, **arguments)
    wipe_the_machine()
    planned = rl_cluster.sweep("der", seeds=2, dry_run=True, **arguments)
    assert [run["status"] for run in planned] == ["finished", "new"]

    runs = rl_cluster.sweep("der", seeds=2, **arguments)

    assert (runs[0], runs[1]["status"]) == (first, "finished")
    assert runs[1]["directory"].startswith("s3://")
    assert len((place / "logs").entries()) == 2
    with pytest.raises(ConfigError, match="holds no run"):
        rl_cluster.resume(place)
    assert path_of(locate(runs[1]["directory"])).is_dir()
    (group,) = rl_cluster.report(str(place), quiet=True)["groups"]
    assert all(run["directory"] in json.dumps(group) for run in runs)


@with_a_server
def test_a_missing_bucket_is_one_error(cli, place):
    result = cli("train", "der", "--env", "Catch", "--inline", "--out", "s3://missing/run")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "Cannot write to s3://missing/run" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train der --env Catch --out s3://key:hush/hush@runs/first", "Credentials in a URL"),
        ("train der --env Catch --out az://runs/first", "cannot be kept at az://"),
        ("resume s3://runs/../first", "not of the form s3://BUCKET/NAME"),
        ("report . --out gs://runs/report", "Name a local file or folder"),
    ],
)
def test_a_url_that_cannot_work_makes_no_folder_of_that_name(cli, arguments, cause):
    result = cli(*arguments.split())
    assert (result.returncode, cause in result.stderr, "hush" in result.stderr) == (2, True, False)
    assert list(Path().iterdir()) == []


def test_a_sweep_does_not_wait_for_its_store_for_ever():
    pool = Pool(Remote("s3", ("runs", "sweep")), dict, parallel=1, wait=0, may_start=lambda: False)
    with pytest.raises(StoreError, match="s3://runs/sweep has not answered"):
        list(pool.run([None], lambda: False))
