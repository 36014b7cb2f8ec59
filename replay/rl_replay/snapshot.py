"""A stretch of one stream as the bytes of an Arrow IPC file, one row a step."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from rl_repr.experience import Chunk

_ARRAYS = ("frames", "actions", "rewards", "terminal", "ages", "version")
_EXTRA = "extras."


def encode(chunk: Chunk) -> bytes:
    """A chunk whose `version` is a [T] array."""
    arrays = {name: getattr(chunk, name) for name in _ARRAYS}
    arrays |= {_EXTRA + name: values for name, values in chunk.extras.items()}
    columns = {name: _column(values) for name, values in arrays.items()}
    openings: list[bytes | None] = [None] * len(chunk.actions)
    for index, frame in chunk.openings.items():
        openings[index] = frame.tobytes()
    columns["openings"] = pa.array(openings, pa.binary())
    place = json.dumps({"env_id": chunk.env_id, "first_step": chunk.first_step})
    table = pa.table(columns, metadata={"rl_repr": place})

    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as file:
        file.write_table(table)
    return sink.getvalue().to_pybytes()


def decode(data: bytes) -> Chunk:
    file = pa.ipc.open_file(data)
    batch = file.get_batch(0)
    arrays: dict[str, Any] = {
        name: _array(batch[name]) for name in batch.column_names if name != "openings"
    }
    frames = arrays["frames"]
    return Chunk(
        **json.loads(file.schema.metadata[b"rl_repr"]),
        **{name: arrays.pop(name) for name in _ARRAYS},
        openings={
            index: np.frombuffer(opening, frames.dtype).reshape(frames.shape[1:])
            for index, opening in enumerate(batch["openings"].to_pylist())
            if opening is not None
        },
        extras={name.removeprefix(_EXTRA): values for name, values in arrays.items()},
    )


def _column(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(values.dtype), values.shape[1:])
    rows = pa.FixedSizeListArray.from_arrays(values.reshape(-1), values[0].size)
    return pa.ExtensionArray.from_storage(kind, rows)


def _array(column: pa.Array) -> np.ndarray:
    if isinstance(column, pa.FixedShapeTensorArray):
        return column.to_numpy_ndarray()
    return column.to_numpy(zero_copy_only=False)
