"""The plain files of a working copy, each of which is uploaded whole when it has changed."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from rl_repr.files import write_whole
from rl_repr.remote import Remote


class Contents:
    """A subclass names its files, and may add others that need more care.

    Args:
        confirm: Raises unless this process may still write to the store.

    Attributes:
        patterns: Of the files' names.
        request: The name of the file that asks the writer to stop.
    """

    patterns: ClassVar[tuple[str, ...]]
    request: ClassVar[str]

    def __init__(
        self, place: Remote, path: Path, confirm: Callable[[], None], warn: Callable[[str], None]
    ) -> None:
        self._place, self._path, self._confirm, self._warn = place, path, confirm, warn
        self._sent: dict[str, int] = {}

    def download(self) -> None:
        """Replace those files in the working copy by the store's."""
        for name in self._read(self.patterns):
            (self._path / name).unlink()
        names = self._place.children()[1]
        for folder in {pattern.split("/")[0] for pattern in self.patterns if "/" in pattern}:
            names += [f"{folder}/{name}" for name in (self._place / folder).entries()]
        for name in names:
            if ".." not in Path(name).parts and self._is_ours(name):
                (file := self._path / name).parent.mkdir(parents=True, exist_ok=True)
                write_whole(file, data := (self._place / name).read_bytes())
                self._sent[name] = hash(data)

    def upload(self) -> None:
        self._send(self._read(self.patterns))

    def is_current(self) -> bool:
        """Whether the working copy still has all that the store has. A user may have cleared it."""
        return False

    def set_aside_unsent(self) -> None:
        """Keep any work that the store lacks from being replaced by a download."""

    def is_urgent(self) -> bool:
        """Whether something is new that should not wait for the next regular upload."""
        return not self._sent

    def post_heartbeat(self, *, last: bool = False) -> None:
        """Let `rl-repr status` see the writer from any machine."""

    def pass_on_request(self) -> None:
        with suppress(FileNotFoundError):
            write_whole(self._path / self.request, (self._place / self.request).read_bytes())
            self.forget_request()

    def forget_request(self) -> None:
        (self._place / self.request).remove()

    def free_space(self) -> None:
        """Remove what is large from the working copy, now that the store has it."""

    def _is_ours(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern.replace("**/", "")) for pattern in self.patterns)

    def _read(self, patterns: Iterable[str]) -> dict[str, bytes]:
        found = {}
        for file in (file for pattern in patterns for file in self._path.glob(pattern)):
            with suppress(FileNotFoundError):
                found[file.relative_to(self._path).as_posix()] = file.read_bytes()
        return found

    def _send(self, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            if self._sent.get(name) != hash(data):
                self._confirm()
                (self._place / name).write_bytes(data)
                self._sent[name] = hash(data)
