"""Finding runs under a directory. `rl-repr status` uses this, so it must not import torch."""

import os
from collections.abc import Iterator
from pathlib import Path

from rl_repr.remote import Place, Remote

_OF_A_RUN = {"config.yaml", "summary.json"}


def walk(root: Place) -> Iterator[tuple[Place, list[str]]]:
    """Yield each directory under `root` once, with its files. Follow links, but enter no run."""
    if isinstance(root, Remote):
        subfolders, files = root.children()
        yield root, files
        for name in () if _OF_A_RUN.issubset(files) else subfolders:
            yield from walk(root / name)
        return
    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        first_time = (real := Path(folder).resolve()) not in seen
        seen.add(real)
        if first_time:
            yield Path(folder), files
        if not first_time or _OF_A_RUN.issubset(files):
            subfolders.clear()
