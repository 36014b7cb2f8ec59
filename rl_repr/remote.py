"""Places in an object store, such as `s3://bucket/run`, which can be read as paths are."""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rl_repr.errors import ConfigError, StoreError

_SCHEMES = ("s3", "gs")
# `Path` turns the two slashes into one.
_URL = re.compile(r"(?:(s3|gs):/+|([a-z][a-z0-9+]+)://)([^?]*)(?:\?(.*))?", re.IGNORECASE)


class Entry(NamedTuple):
    """An object's bytes, and the time of its writing in seconds, by the store's own clock."""

    size: int
    written: float


@dataclass(frozen=True, order=True)
class Remote:
    """A missing object raises `FileNotFoundError`, and any other failure `StoreError`.

    Attributes:
        parts: The bucket, and the names below it.
        options: pyarrow's options for the store, as a URL's query.
    """

    scheme: str
    parts: tuple[str, ...]
    options: str = ""

    def __str__(self) -> str:
        return f"{self.scheme}://{self._key}" + f"?{self.options}" * bool(self.options)

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, parts=(*self.parts, *name.split("/")))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parent(self) -> "Remote":
        return replace(self, parts=self.parts[:-1] or self.parts)

    def resolve(self) -> "Remote":
        return self

    def is_file(self) -> bool:
        with self._store() as store:
            return store.get_file_info(self._key).is_file

    def is_dir(self) -> bool:
        return bool(self._listing(recursive=False))

    def children(self) -> tuple[list[str], list[str]]:
        """The names of the folders and of the files directly below it."""
        found = sorted((one.base_name, one.is_file) for one in self._listing(recursive=False))
        return [name for name, file in found if not file], [name for name, file in found if file]

    def glob(self, pattern: str) -> list["Remote"]:
        """The folders directly below it whose names match."""
        return [self / name for name in self.children()[0] if fnmatchcase(name, pattern)]

    def entries(self) -> dict[str, Entry]:
        """Every object below it, by its name from here on."""
        return {
            one.path.removeprefix(f"{self._key}/"): Entry(one.size, one.mtime_ns / 1e9)
            for one in self._listing(recursive=True)
            if one.is_file
        }

    def read_bytes(self) -> bytes:
        """pyarrow asks for the size and then for that many bytes, so a rewrite could cut them."""
        while True:
            with self._store() as store, store.open_input_file(self._key) as file:
                if len(data := file.read()) == store.get_file_info(self._key).size:
                    return data

    def open(self, mode: Literal["rb"]) -> io.BytesIO:
        return io.BytesIO(self.read_bytes())

    def write_bytes(self, data: bytes) -> None:
        """The store shows the old object until it has the whole of the new one."""
        with self._store() as store, store.open_output_stream(self._key, None) as stream:
            stream.write(data)

    def remove(self, *, folder: bool = False) -> None:
        with suppress(FileNotFoundError), self._store() as store:
            (store.delete_dir if folder else store.delete_file)(self._key)

    @property
    def _key(self) -> str:
        return "/".join(self.parts)

    def _listing(self, *, recursive: bool) -> list[Any]:
        from pyarrow.fs import FileSelector

        with self._store() as store:
            return store.get_file_info(FileSelector(self._key, True, recursive))

    @contextmanager
    def _store(self) -> Iterator[Any]:
        try:
            yield _file_system(self.scheme, self.parts[0], self.options)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from None
        except (OSError, ValueError, NotImplementedError) as error:
            raise StoreError(f"Cannot use {self}: {str(error).strip().rstrip('.')}.") from error


Place = Path | Remote


def locate(name: str | Place) -> Place:
    """The local path, or the place in a store that answers, which a user has named."""
    if isinstance(name, Remote):
        return name
    if not (url := _URL.fullmatch(str(name))):
        return Path(name).expanduser()
    scheme, parts = (url[1] or url[2]).lower(), tuple(filter(None, url[3].split("/")))
    if scheme not in _SCHEMES:
        raise ConfigError(f"A run cannot be kept at {scheme}://. Name a directory, s3:// or gs://.")
    if "@" in url[3] and (":" in parts[0] or "@" in parts[0]):  # which is why it is not quoted
        raise ConfigError(
            "Credentials in a URL would show in logs and in the list of processes. Give them as "
            "the store's own tools take them, such as in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        )
    if not parts or {".", ".."} & {*parts}:
        raise ConfigError(f"{name} is not of the form {scheme}://BUCKET/NAME.")
    remote = Remote(scheme, parts, url[4] or "")
    try:
        remote.is_dir()
    except StoreError as error:
        raise ConfigError(str(error)) from error
    return remote


def is_url(name: str | Path) -> bool:
    return bool(_URL.fullmatch(str(name)))


def local_path(name: str | Path) -> Path:
    """For an output that only a disk can take. A URL would otherwise become a folder's name."""
    if is_url(name):
        raise ConfigError(
            "Only runs and sweeps can be written to a URL. Name a local file or folder."
        )
    return Path(name).expanduser()


@cache
def _file_system(scheme: str, bucket: str, options: str) -> Any:
    from pyarrow.fs import FileSystem  # slow to import

    if scheme == "gs" and "retry_limit_seconds" not in options:  # or each call tries for 15 minutes
        options = f"retry_limit_seconds=10&{options}".rstrip("&")
    return FileSystem.from_uri(f"{scheme}://{bucket}?{options}")[0]
