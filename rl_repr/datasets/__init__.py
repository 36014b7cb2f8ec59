"""Recorded play, with the true state beside each frame. Ours is Parquet; Minari's is read too."""

import re
from pathlib import Path

from rl_repr.datasets.base import Dataset, Rows, Split, split_of
from rl_repr.errors import ConfigError
from rl_repr.remote import is_url

__all__ = ["Dataset", "Rows", "Split", "open_dataset", "split_of"]


def open_dataset(name: str | Path) -> Dataset:
    """Open a folder that `collect` wrote, or a Minari dataset by its folder or its id."""
    from rl_repr.datasets import minari_episodes, parquet  # pyarrow is slow to import

    if is_url(name):
        raise ConfigError("A dataset is read from a disk, not from a URL. Copy it to one.")
    path = Path(name).expanduser()
    if (path / parquet.MANIFEST).is_file():
        return parquet.ParquetDataset(path)
    for folder in (path / "data", path):
        if (folder / minari_episodes.METADATA).is_file():
            return minari_episodes.MinariEpisodes(folder)
    if not path.exists() and re.search(r"-v\d+$", str(name)):
        return minari_episodes.by_id(str(name))
    if path.is_dir() and any(path.glob("*.parquet")):
        raise ConfigError(
            f"The dataset {path} is damaged: it lacks {parquet.MANIFEST}. Copy it again, whole."
        )
    raise ConfigError(
        f"{path} is no dataset. Name a folder that `rl-repr collect` wrote, or a Minari dataset."
    )
