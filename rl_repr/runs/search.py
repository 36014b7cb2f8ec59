"""Finding runs under a directory. `rl-repr status` uses this, so it must not import torch."""

import os
from collections.abc import Iterator
from pathlib import Path


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` once, with its files. Follow links, but enter no run."""
    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        first_time = (real := Path(folder).resolve()) not in seen
        seen.add(real)
        if first_time:
            yield Path(folder), files
        if not first_time or {"config.yaml", "summary.json"} <= set(files):
            subfolders.clear()
