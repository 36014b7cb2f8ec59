"""Our own format: Parquet files with a row for each frame, and a manifest with their checksums."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError

from rl_repr.datasets.base import Dataset, Rows, damaged
from rl_repr.envs import EnvConfig, EnvSpec
from rl_repr.envs.base import ActionKind
from rl_repr.envs.images import LUMINANCE, resized_by_area
from rl_repr.errors import ConfigError
from rl_repr.experience import split_frames

# Parquet's readers skip a file whose name begins like this, so they can open the whole folder.
MANIFEST = "_dataset.json"
FORMAT = 1

# A group is what must be decompressed at once. Its frames are alike, so they compress together.
_GROUP_ROWS = 64
_STATE = "state/"


class Part(BaseModel):
    """One file, with the number of games that end in it."""

    file: str = Field(pattern=r"^[\w-]+\.parquet$")
    rows: int = Field(ge=1)
    games: int = Field(ge=0)
    sha256: str


class Manifest(BaseModel):
    """`policy` describes the run that played, and is None for random play."""

    format: int = FORMAT
    env: dict[str, Any]
    spec: EnvSpec
    seed: int
    envs: int
    policy: dict[str, Any] | None
    parts: list[Part] = Field(min_length=1)

    @property
    def sha256(self) -> str:
        canonical = json.dumps(self.model_dump(mode="json"), sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()

    def text(self) -> str:
        return json.dumps({"sha256": self.sha256} | self.model_dump(mode="json"), indent=2)


def encode(rows: Rows, env_id: int) -> bytes:
    """Serialise one part. `rows.games` are counted within that environment."""
    images, vectors = split_frames(rows.frames)
    columns = {
        "env": pa.array(np.full(len(rows), env_id, np.int32)),
        "game": pa.array(rows.games.astype(np.int32)),
        "age": pa.array(rows.ages),
        "frame": _column(images) if images.ndim == 2 else _images(images),
        **({} if vectors is None else {"vector": _column(vectors)}),
        "action": _column(rows.actions),
        "reward": pa.array(rows.rewards),
        "terminal": pa.array(rows.terminal),
        "last": pa.array(rows.last),
        **{_STATE + name: _column(values) for name, values in rows.state.items()},
    }
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), file, _GROUP_ROWS, write_page_checksum=True, **options)
    return file.getvalue().to_pybytes()


def _images(images: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(
        pa.binary(images[0].size), len(images), [None, pa.py_buffer(images.tobytes())]
    )


def _column(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _array(column: pa.ChunkedArray) -> np.ndarray:
    """Undo `_images` or `_column`."""
    values = column.combine_chunks()
    if pa.types.is_fixed_size_binary(values.type):
        width = values.type.byte_width
        flat = np.frombuffer(values.buffers()[1], np.uint8, len(values) * width)
        return flat.reshape(-1, width)
    if pa.types.is_fixed_size_list(values.type):
        return values.flatten().to_numpy().reshape(len(values), -1)
    return values.to_numpy(zero_copy_only=False)


class ParquetDataset(Dataset):
    """Its frames can be shrunk or turned grey for a run, but never enlarged or coloured."""

    def __init__(self, path: Path) -> None:
        self.manifest = manifest = _read_manifest(path)
        rows, games = zip(*((part.rows, part.games) for part in manifest.parts), strict=True)
        super().__init__(path, rows=rows, games=games)
        self.sha256, self.spec = manifest.sha256, manifest.spec
        self.env, self.from_a_policy = EnvConfig(**manifest.env), manifest.policy is not None

    def kinds(self, env: EnvConfig) -> tuple[str, ActionKind]:
        return self.env.observation, self.spec.action_kind

    def verify(self) -> None:
        for part in self.manifest.parts:
            try:
                with (self.path / part.file).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise self.damage(f"{part.file} cannot be read ({error.strerror})") from error
            if digest != part.sha256:
                raise self.damage(f"{part.file} has changed or is cut short")

    def _convert_to(self, env: EnvConfig) -> EnvSpec:
        stored = self.manifest.spec
        if env.main != "pixels":
            return stored
        channels, height, width = stored.frame_shape
        if env.grayscale != self.env.grayscale and (not env.grayscale or channels not in (1, 3)):
            look = "grey" if self.env.grayscale else "not grey"
            raise self.misfit(f"its frames are {look}", f"env.grayscale={env.grayscale}")
        cameras, (high, wide) = max(width // height, 1), env.stored_sides
        if high > height or wide * cameras > width:
            cause = f"its frames have {height}×{width // cameras} pixels, not {high}×{wide}"
            raise self.misfit(cause, f"env.frame_size={env.stored_size}")
        channels = 1 if env.grayscale and not self.env.grayscale else channels
        return replace(stored, frame_shape=(channels, high, wide * cameras))

    def _read_part(self, part: int, rows: slice, *, with_state: bool) -> Rows:
        name, groups = self.manifest.parts[part].file, rows.start // _GROUP_ROWS
        wanted = slice(rows.start - groups * _GROUP_ROWS, rows.stop - groups * _GROUP_ROWS)
        try:
            with pq.ParquetFile(self.path / name, page_checksum_verification=True) as file:
                names = [x for x in file.schema_arrow.names if with_state or _STATE not in x]
                span = range(groups, -(-rows.stop // _GROUP_ROWS))
                table = file.read_row_groups(span, names, use_threads=False)
                first_game = file.read_row_group(0, ["game"], use_threads=False)[0][0].as_py()
        except (OSError, pa.ArrowException) as error:
            raise self.damage(f"{name} cannot be read ({error})") from error
        columns = {name: _array(table[name])[wanted] for name in names}
        frames = self.spec.blank(len(columns["last"]))
        if self.spec.vector_size:
            frames["image"], frames["vector"] = self._shown(columns["frame"]), columns["vector"]
        else:
            frames[:] = self._shown(columns["frame"])
        return Rows(
            frames=frames,
            actions=columns["action"],
            rewards=columns["reward"],
            terminal=columns["terminal"],
            last=columns["last"],
            ages=columns["age"],
            state={k.removeprefix(_STATE): x for k, x in columns.items() if k.startswith(_STATE)},
            games=columns["game"] - first_game,
        )

    def _shown(self, flat: np.ndarray) -> np.ndarray:
        """Give [N, bytes] stored frames the shape of `spec`."""
        frames, shape = flat.reshape(-1, *self.manifest.spec.frame_shape), self.spec.frame_shape
        if frames.shape[1:] == shape:
            return frames
        if frames.shape[1] != shape[0]:
            frames = np.einsum("nchw,c->nhw", frames, LUMINANCE)
        return resized_by_area(frames.reshape(-1, *frames.shape[-2:]), *shape[1:]).reshape(
            -1, *shape
        )


def _read_manifest(path: Path) -> Manifest:
    try:
        entries = json.loads((path / MANIFEST).read_bytes())
        if isinstance(entries, dict) and entries.get("format", FORMAT) != FORMAT:
            raise ConfigError(
                f"The dataset {path} has format {entries['format']}, and this rl_repr reads format "
                f"{FORMAT}. Upgrade it."
            )
        manifest = Manifest.model_validate(entries)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise damaged(path, f"{MANIFEST} is wrong at {place!r} ({fault['msg']})") from None
    except (OSError, json.JSONDecodeError, UnicodeError) as error:
        raise damaged(path, f"{MANIFEST} cannot be read ({error})") from error
    if entries.get("sha256") != manifest.sha256:
        raise damaged(path, f"{MANIFEST} has changed since it was written")
    return manifest
