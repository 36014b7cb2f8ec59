"""The `rl-repr` command."""

import errno
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from rl_cluster.cli import fleet, results, runs, speed
from rl_cluster.cli.output import own_standard_output
from rl_repr.errors import BadData, ConfigError, Diverged

app = typer.Typer(
    help="Reinforcement learning from pixels, with self-supervised representations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(runs.app)
app.add_typer(results.app)
app.add_typer(fleet.app)
app.add_typer(speed.app)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Exit 2 for bad input, 1 for a failure, and 130 or 143 after Ctrl-C or SIGTERM."""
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


def main() -> None:
    with reporting_errors(), own_standard_output():
        app(prog_name="rl-repr")
