"""Messages between two processes on one machine. Large arrays travel in shared memory."""

import mmap
import os
import pickle
import socket
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

_LEAST_SHARED_BYTES = 2**16
_ALIGNMENT = 64


class Parcel:
    """A pickled value. Its large arrays lie in a nameless file in memory, at `spans`.

    Handing the file on copies nothing, and it is freed with its last holder, however that ends.
    """

    def __init__(self, pickled: bytes, spans: list[slice], file: int | None) -> None:
        self.pickled, self.spans, self.file = pickled, spans, file
        if file is not None:
            weakref.finalize(self, os.close, file)

    @classmethod
    def of(cls, value: Any) -> "Parcel":
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if not (small := buffer.raw().nbytes < _LEAST_SHARED_BYTES):
                large.append(buffer.raw())
            return small

        pickled = cloudpickle.dumps(value, 5, stays_inside)
        parcel = cls(pickled, [], _file_in_memory() if large else None)
        if parcel.file is not None:
            with open(parcel.file, "wb", closefd=False) as file:
                for array in large:
                    parcel.spans.append(slice(file.tell(), file.tell() + len(array)))
                    file.writelines([array, bytes(-len(array) % _ALIGNMENT)])
        return parcel

    def open(self) -> Any:
        """Return the value. Its large arrays are read-only."""
        if self.file is None:
            return pickle.loads(self.pickled)
        memory = memoryview(mmap.mmap(self.file, 0, access=mmap.ACCESS_READ))
        return pickle.loads(self.pickled, buffers=[memory[span] for span in self.spans])


def _file_in_memory() -> int:
    if sys.platform == "linux":  # unlike /dev/shm, this is not limited to 64 MB in a container
        return os.memfd_create("rl-repr")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    """One end of a pair of sockets. Any thread may send. A lost peer is an EOFError or OSError."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self._socket, self._lock = end, threading.Lock()
        self._messages = Connection(os.dup(end.fileno()))
        weakref.finalize(self, end.close)

    def send(self, label: Any, *parcels: Parcel) -> None:
        with self._lock:
            self._messages.send((label, [(one.pickled, one.spans) for one in parcels]))
            for file in (one.file for one in parcels if one.file is not None):
                send_descriptor(self._socket, file)

    def receive(self) -> tuple[Any, list[Parcel]]:
        label, contents = self._messages.recv()
        return label, [
            Parcel(pickled, spans, receive_descriptor(self._socket) if spans else None)
            for pickled, spans in contents
        ]

    def close(self) -> None:
        """Let go of this end, which other processes may still hold."""
        self._messages.close()
        self._socket.close()

    def hang_up(self) -> None:
        """End every wait on either side."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def send_descriptor(over: socket.socket, descriptor: int) -> None:
    socket.send_fds(over, [b"."], [descriptor])


def receive_descriptor(over: socket.socket) -> int:
    if not (descriptors := socket.recv_fds(over, 1, 1)[1]):
        raise EOFError
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]
