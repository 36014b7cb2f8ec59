"""What `rl-repr status` shows about a run."""

import hashlib
import os
import socket

from pydantic import BaseModel

from rl_repr.remote import Place


class RunStatus(BaseModel):
    """One row of `rl-repr status`. A running run sends one with each heartbeat.

    Attributes:
        start: Tells this `train` or `resume` from others in the same directory.
        steps: The step reached. It is None for a damaged run that has left no heartbeat.
        steps_per_second: The rate over the last minute.
        score: The final score, else the latest evaluation's, else that of recent training episodes.
    """

    id: str
    host: str
    directory: str
    pid: int | None = None
    start: str = ""
    recipe: str
    env: str
    seed: int
    status: str
    steps: int | None
    budget: int
    steps_per_second: float | None = None
    score: float | None = None
    restarts: int = 0
    heartbeat_age: float | None = None


def run_id(directory: Place) -> str:
    """Return a short name that a run keeps when it resumes, and that its copy does not share."""
    place = socket.gethostname().encode() + os.fsencode(str(directory.resolve()))
    return hashlib.sha256(place).hexdigest()[:8]


def path_text(path: Place) -> str:
    """Return the path as text that JSON can hold, even if its bytes are not UTF-8."""
    return os.fsencode(str(path)).decode(errors="replace")
