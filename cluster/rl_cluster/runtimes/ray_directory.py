"""Where a private Ray keeps its logs, sockets and spilled objects."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rl_repr.errors import ConfigError

_LONGEST_SOCKET = "/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"


@contextmanager
def ray_directory() -> Iterator[tuple[str, list[str]]]:
    """Make a directory in RAY_TMPDIR or TMPDIR. Yield its path for Ray, and all directories made.

    A socket's path may not pass 107 bytes, or 103 on macOS, whose own TMPDIR is too long for that.
    Ray then reaches the directory through a link, in a second one in /tmp.
    """
    parent = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()
    with ExitStack() as cleanup:
        real = cleanup.enter_context(_new_in(parent))
        limit = 103 if sys.platform == "darwin" else 107
        if sys.platform == "win32" or len(os.fsencode(real + _LONGEST_SOCKET)) <= limit:
            yield real, [real]
        else:
            link = Path(cleanup.enter_context(_new_in(Path("/tmp"))), "ray")
            link.symlink_to(real)
            yield str(link), [real, str(link.parent)]


def _new_in(parent: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="rl-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise ConfigError(
            f"Ray cannot keep its files in {parent}: {error.strerror}. Set RAY_TMPDIR to a "
            "writable directory whose path has at most 27 bytes."
        ) from error
