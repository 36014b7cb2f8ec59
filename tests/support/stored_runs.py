"""Looking at a run's files, editing them as a user would, and unpacking released runs."""

import json
import tarfile
from pathlib import Path

from rl_replay import snapshot

HERE = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}


def contents(directory):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def stored(checkpoint):
    return [
        snapshot.decode(checkpoint.read(name))
        for name in sorted(checkpoint.checksums)
        if name.endswith(".arrow")
    ]


def edit_summary(directory, *removed, **entries):
    summary = json.loads((file := Path(directory, "summary.json")).read_text())
    file.write_text(json.dumps({k: x for k, x in summary.items() if k not in removed} | entries))


def released_run(name, directory):
    """Unpack a run of tests/runs/released to `directory`. Its other files go in `NAME-archive`."""
    with tarfile.open(Path(__file__).parents[1] / f"runs/released/{name}.tar.xz") as archive:
        archive.extractall(f"{name}-archive", filter="data")
    Path(directory).parent.mkdir(parents=True, exist_ok=True)
    return Path(f"{name}-archive/run").rename(directory)
