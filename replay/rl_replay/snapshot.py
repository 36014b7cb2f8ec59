"""Serialises consecutive steps of one environment as an Arrow IPC file, with one row per step."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from rl_repr.experience import Chunk

_ARRAYS = ("frames", "actions", "rewards", "terminal", "ages", "version")
_EXTRA = "extras."


def encode(chunk: Chunk) -> bytes:
    """Serialise a chunk, whose `version` must be a [T] array."""
    arrays = {name: getattr(chunk, name) for name in _ARRAYS}
    arrays |= {_EXTRA + name: values for name, values in chunk.extras.items()}
    if chunk.frames.dtype.names:  # Records are stored as their bytes.
        arrays["frames"] = chunk.frames[:, None].view(np.uint8)
    columns = {name: _column(values) for name, values in arrays.items()}
    columns["openings"] = _sparse(chunk.openings, len(chunk.actions))
    place = json.dumps({"env_id": chunk.env_id, "first_step": chunk.first_step})
    table = pa.table(columns, metadata={"rl_repr": place})

    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as file:
        file.write_table(table)
    pa.default_memory_pool().release_unused()  # Otherwise a shard would keep tens of MB.
    return sink.getvalue().to_pybytes()


def decode(data: bytes, frame_dtype: np.dtype | None = None) -> Chunk:
    """Undo `encode`. Frames that are records need their dtype."""
    file = pa.ipc.open_file(data)
    batch = file.get_batch(0)
    arrays: dict[str, Any] = {
        name: _array(batch[name]) for name in batch.column_names if name != "openings"
    }
    if frame_dtype is not None and frame_dtype.names:
        arrays["frames"] = arrays["frames"].view(frame_dtype)[:, 0]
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
        return _flat(values)
    rows = pa.FixedSizeListArray.from_arrays(_flat(values), values[0].size)
    if values.dtype == bool and values.ndim == 2:  # Arrow's tensors hold no bools.
        return rows
    kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(values.dtype), values.shape[1:])
    return pa.ExtensionArray.from_storage(kind, rows)


def _flat(values: np.ndarray) -> pa.Array:
    """Build an array from buffers. `pa.array` would import pandas, at 35 MB for each shard."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values.ravel()
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(data)])


def _sparse(frames: dict[int, np.ndarray], length: int) -> pa.Array:
    """Build a column with each frame's bytes in its row, and null in the other rows."""
    rows, sizes = sorted(frames), np.zeros(length + 1, np.int32)
    sizes[1:][rows] = [frames[row].nbytes for row in rows]
    present = np.packbits(sizes[1:] > 0, bitorder="little")
    buffers = present, sizes.cumsum(dtype=np.int32), b"".join(frames[row].tobytes() for row in rows)
    return pa.Array.from_buffers(pa.binary(), length, list(map(pa.py_buffer, buffers)))


def _array(column: pa.Array) -> np.ndarray:
    if isinstance(column, pa.FixedShapeTensorArray):
        return column.to_numpy_ndarray()
    if isinstance(column, pa.FixedSizeListArray):
        return _array(column.flatten()).reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)
