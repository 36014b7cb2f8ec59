"""How a command ends when it cannot finish."""

import errno
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rl_repr.errors import BadData, ConfigError, Diverged


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Exit with 2 for bad input, 1 for a failure, and 130 or 143 after Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (BadData, Diverged, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(f"Error: {error}")
