"""A count of this process's small steps of work, by which a slow role is told from a stuck one."""

_count = 0


def report_progress() -> None:
    """Note one more step of an environment, or one more update."""
    global _count
    _count += 1


def progress_count() -> int:
    return _count
