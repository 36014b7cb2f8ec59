"""A count of this process's small steps of work, by which a slow role is told from a stuck one."""

_ticks = 0


def tick() -> None:
    """Note one more step of an environment, or one more update."""
    global _ticks
    _ticks += 1


def ticks() -> int:
    return _ticks
