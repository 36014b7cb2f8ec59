"""How a command ends when it cannot finish."""

import errno
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rl_cluster.faults.interruption import heeded_signals, leave_at_once
from rl_repr.errors import BadData, ConfigError, Diverged, StoreError


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Exit with 2 for bad input, 1 for a failure, and 128 plus its number after a signal."""
    for number in heeded_signals():
        signal.signal(number, leave_at_once)
    try:
        yield
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (BadData, Diverged, StoreError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(f"Error: {error}")
