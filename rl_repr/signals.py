"""The signals by which schedulers and terminals ask a run to stop."""

import signal

# Slurm warns with any signal, by custom USR1 or USR2. Windows has only SIGTERM.
STOP_SIGNALS: tuple[signal.Signals, ...] = tuple(
    getattr(signal, name)
    for name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
)
# As a shell reports a process that one of them has ended.
STOP_STATUSES = tuple(128 + number for number in STOP_SIGNALS)


def outlast_stop_signals() -> None:
    """For a process that the driver needs while it saves, since a scheduler may signal them all.

    An ignored signal would stay ignored in the programs that it starts, but a handler does not.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    unblock_stop_signals()


def unblock_stop_signals() -> None:
    """Ray is started with them blocked, and its children inherit that."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
