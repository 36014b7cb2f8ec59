"""Counts the work done in this process, so that a slow worker is not mistaken for a hung one."""

_count = 0


def report_progress() -> None:
    """Count one more environment step or update."""
    global _count
    _count += 1


def progress_count() -> int:
    return _count
