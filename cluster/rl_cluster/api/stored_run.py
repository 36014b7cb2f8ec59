"""A run's files in an object store.

A checkpoint's files go to `objects/`, named by their checksums, so replay is uploaded once. Its
manifest goes last, as one object, so a checkpoint is either whole or absent.
"""

import hashlib
import json
import os
import shutil
import threading
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from rl_cluster.monitoring.stores import HEARTBEAT, STOP
from rl_cluster.storage import lease
from rl_cluster.storage.contents import Contents
from rl_repr.errors import ConfigError
from rl_repr.files import link_or_copy
from rl_repr.remote import Place, Remote
from rl_repr.runs import checkpoint, metrics, stored_settings, summary
from rl_repr.runs.best import BEST
from rl_repr.runs.checkpoint import (
    CHECKPOINTS,
    MANIFEST,
    OBJECTS,
    Checkpoint,
    DamagedCheckpoint,
    newest_first,
    steps_of,
)

_EVENTS = "events.out.tfevents.*"
_RECORDS = (stored_settings.FILE, metrics.FILE, "metrics-lost.jsonl", "loggers/*.json", _EVENTS)


def holds_files(place: Remote) -> bool:
    """Whether there is anything but what a run leaves before it has written its settings."""
    folders, files = place.children()
    return bool({*folders, *files} - {lease.FOLDER, HEARTBEAT, STOP})


class RunContents(Contents):
    patterns, request = (*_RECORDS, summary.FILE), STOP

    _uploaded: object = None
    _ended, _posting = False, threading.Lock()

    def download(self) -> None:
        """Of the checkpoints, only the best and the newest undamaged one are fetched."""
        shutil.rmtree(self._path)
        self._path.mkdir()
        super().download()
        damaged: list[tuple[Remote, DamagedCheckpoint]] = []
        for folder in newest_first(self._place / CHECKPOINTS):
            try:
                self._fetch(folder, self._path / CHECKPOINTS / folder.name)
                break
            except DamagedCheckpoint as error:
                damaged.append((folder, error))
        else:
            if damaged:
                raise ConfigError(
                    f"No checkpoint is whole, so the run cannot go on. {damaged[0][1]}"
                )
            if not ((found := summary.read_summary(self._path)) and found.steps):
                (self._path / metrics.FILE).unlink(missing_ok=True)  # sent just before the first
        for folder, cause in damaged:
            self._warn(f"{cause} Going on from an older checkpoint.")
            self._send({f"{CHECKPOINTS}/damaged-{folder.name}/cause.txt": str(cause).encode()})
            self._remove_damaged(folder)
        for folder in (self._place / CHECKPOINTS).glob("damaged-step-*"):
            (self._path / CHECKPOINTS / folder.name).mkdir(parents=True)
        if (self._place / BEST / MANIFEST).is_file():
            try:
                self._fetch(self._place / BEST, self._path / BEST)
            except DamagedCheckpoint as error:
                self._warn(f"{error} The next evaluation will replace it.")
                self._remove_damaged(self._place / BEST)

    def upload(self) -> None:
        """Each part is read before, and sent after, those that it speaks of.

        The summary speaks of checkpoints, a checkpoint of the metrics up to its step, and the
        metrics of evaluations that `best` has seen.
        """
        landmarks, pinned = self._landmarks(), self._path / ".uploading"
        last = self._read([summary.FILE])
        finished = []
        for text in last.values():
            with suppress(ValueError):  # `resume` deals with a damaged one
                finished = summary.checked(json.loads(text)).finished_steps
        shutil.rmtree(pinned, ignore_errors=True)
        try:
            local = newest_first(self._path / CHECKPOINTS)
            wanted = [x for x in reversed(local) if x == local[0] or steps_of(x) in finished]
            saved = [self._pin(folder, pinned) for folder in wanted]
            records = self._read(_RECORDS)
            best = [self._pin(self._path / BEST, pinned)] if (self._path / BEST).is_dir() else []
            if lines := records.get(metrics.FILE):
                records[metrics.FILE] = lines[: lines.rfind(b"\n") + 1]
            self._send({name: x for name, x in records.items() if name == stored_settings.FILE})
            self._send_checkpoints(best, pinned)
            self._send(records)
            self._send_checkpoints(saved, pinned)
            self._send(last)
            if saved and saved[-1]:
                self._prune(saved[-1], finished, [*records])
        finally:
            shutil.rmtree(pinned, ignore_errors=True)
        self._uploaded = landmarks

    def is_current(self) -> bool:
        has_settings = (self._path / stored_settings.FILE).is_file()
        return has_settings and _newest(self._path) >= _newest(self._place)

    def set_aside_unsent(self) -> None:
        if _newest(self._path) > _newest(self._place):
            aside = self._path.with_name(
                f"{self._path.name}.unsent-{time.strftime('%Y%m%d-%H%M%S')}"
            )
            self._path.rename(aside)
            self._warn(
                f"Another process has used {self._place} since, so the run goes on from there. "
                f"Later work of this machine's was never uploaded, and is now in {aside}."
            )

    def is_urgent(self) -> bool:
        return self._landmarks() != self._uploaded

    def post_heartbeat(self, *, last: bool = False) -> None:
        """It counts as running until its last checkpoint is in the store, so that `stop` waits."""
        with self._posting:
            for beat in self._read([HEARTBEAT]).values():
                if (run := json.loads(beat)[1])["pid"] == os.getpid() and not self._ended:
                    run |= {} if last else {"status": "running"}
                    self._send({HEARTBEAT: json.dumps([time.time(), run]).encode()})
            self._ended |= last

    def free_space(self) -> None:
        for name in (CHECKPOINTS, BEST):
            shutil.rmtree(self._path / name, ignore_errors=True)

    def _landmarks(self) -> object:
        """The newest checkpoint, and the run's status."""
        with suppress(ConfigError):
            return _newest(self._path), summary.entries_of(self._path).get("status")
        return _newest(self._path), None

    def _fetch(self, folder: Remote, target: Path) -> None:
        saved = Checkpoint(folder)
        if any(Path(name).name != name for name in saved.checksums):
            raise DamagedCheckpoint(f"{folder} is damaged: it names files outside itself.")
        checkpoint.write(target, ((name, saved.read(name)) for name in saved.checksums))

    def _remove_damaged(self, folder: Remote) -> None:
        """With its damaged objects, or the run would take them for uploaded when it saves again."""
        self._confirm()
        with suppress(OSError, KeyError, TypeError, ValueError):
            for digest in _digests(folder):
                with suppress(FileNotFoundError):
                    file = self._place / OBJECTS / digest
                    if hashlib.sha256(file.read_bytes()).hexdigest() != digest:
                        file.remove()
        folder.remove(folder=True)

    def _pin(self, folder: Path, pinned: Path) -> Checkpoint | None:
        """Link to a checkpoint that is not uploaded yet, so that pruning cannot take it away."""
        name = folder.relative_to(self._path)
        if self._sent.get(f"{name.as_posix()}/{MANIFEST}") == hash(
            (folder / MANIFEST).read_bytes()
        ):
            return None
        (pinned / name).mkdir(parents=True)
        for file in folder.iterdir():
            link_or_copy(file, pinned / name / file.name)
        return Checkpoint(pinned / name)

    def _send_checkpoints(self, checkpoints: list[Checkpoint | None], pinned: Path) -> None:
        for saved in filter(None, checkpoints):
            present = (self._place / OBJECTS).entries()
            for name, digest in saved.checksums.items():
                size = Path(str(saved.file(name))).stat().st_size
                if digest not in present or present[digest].size != size:
                    self._confirm()
                    (self._place / OBJECTS / digest).write_bytes(saved.read(name))
            name = Path(str(saved.path / MANIFEST)).relative_to(pinned).as_posix()
            self._send({name: (saved.path / MANIFEST).read_bytes()})

    def _prune(self, newest: Checkpoint, finished: list[int], records: list[str]) -> None:
        """As on a disk. A later checkpoint than the newest is one that the run has gone back on."""
        stored = newest_first(self._place / CHECKPOINTS)
        kept = [folder for folder in stored if folder.name <= newest.path.name]
        kept = kept[: newest.state["settings"]["checkpoint"]["keep"]]
        kept += [folder for folder in stored if steps_of(folder) in finished]
        for folder in set(stored) - set(kept):
            self._confirm()
            folder.remove(folder=True)
            self._sent.pop(f"{CHECKPOINTS}/{folder.name}/{MANIFEST}", None)
        needed = set()
        for folder in [*kept, self._place / BEST]:
            with suppress(OSError, KeyError, TypeError, ValueError):
                needed |= _digests(folder)
        unneeded = [f"{OBJECTS}/{x}" for x in (self._place / OBJECTS).entries().keys() - needed]
        # A resume writes TensorBoard's files anew.
        unneeded += [
            x for x in self._place.children()[1] if fnmatchcase(x, _EVENTS) and x not in records
        ]
        for name in unneeded:
            self._confirm()
            (self._place / name).remove()


def _newest(run: Place) -> str:
    return next((folder.name for folder in newest_first(run / CHECKPOINTS)), "")


def _digests(folder: Remote) -> set[str]:
    return set(json.loads((folder / MANIFEST).read_bytes())["sha256"].values())
