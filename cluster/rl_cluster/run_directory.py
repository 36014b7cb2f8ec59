"""The files of a run; docs/usage.md describes them."""

import json
import platform
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

from torch.utils.tensorboard.writer import SummaryWriter

from rl_repr.config import Config
from rl_repr.errors import ConfigError
from rl_repr.recipes import documents, schema

FORMAT = 1

_RECORDED_PACKAGES = (
    "rl-repr",
    "torch",
    "numpy",
    "ray",
    "gymnasium",
    "ale-py",
    "dm-control",
    "mujoco",
)


class RunDirectory:
    """Claims a directory and writes into it. Nothing in the files names its location."""

    def __init__(self, config: Config, out: Path | None) -> None:
        try:
            self.path = out or _new_default_path(config)
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / "config.yaml").open("x", encoding="utf-8") as file:
                file.write(documents.dump(schema.as_tree(config)))
        except OSError as error:
            raise ConfigError(
                f"Cannot create {error.filename}: {error.strerror}. Choose another --out."
            ) from error
        self.summary: dict[str, Any] = {"format": FORMAT, "versions": _versions()}
        self._events = SummaryWriter(str(self.path), flush_secs=10)

    def log(self, line: Mapping[str, float], *, axis: str = "steps") -> None:
        """Append one line of metrics. TensorBoard gets those under the same heading as `axis`."""
        heading = axis.rpartition("/")[0]
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(line) + "\n")
        for name, value in line.items():
            if name != axis and name.startswith(heading):
                self._events.add_scalar(name, value, line[axis])

    def summarise(self, **entries: Any) -> None:
        """Change some entries, and replace the file in one move."""
        self.summary |= entries
        draft = self.path / ".summary.json"
        draft.write_text(json.dumps(self.summary, indent=2) + "\n")
        draft.replace(self.path / "summary.json")

    def close(self) -> None:
        self._events.close()


def check_vacant(out: Path) -> None:
    """A run never overwrites another."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} exists and is not an empty directory. Choose another --out.")


def _new_default_path(config: Config) -> Path:
    env = re.sub(r"[^\w-]+", "_", config.env.id.rpartition(":")[2])
    name = f"{config.recipe}-{env}-seed{config.seed}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
