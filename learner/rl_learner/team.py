"""Several learners as one. The first is called by the loop, and passes each call on to the rest."""

import os
import socket
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import psutil
import torch
import torch.distributed as dist

from rl_repr.compute.shares import exchanging

# The driver's watch ends a stuck run, and the others must outwait any evaluation.
_PATIENCE = timedelta(days=20)
# The others need no answer to these.
_ONLY_FIRST = ("advance", "update", "revise", "state", "restore")


class Meeting(NamedTuple):
    """Where the learners find each other: a file on one machine, or else the first one's port."""

    host: str
    port: int = 0
    file: str = ""


class Team:
    """One learner's end of the process group.

    Attributes:
        rank: 0 for the first learner.
    """

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self._listener: socket.socket | None = None

    def invite(self, host: str, folder: str | None) -> Meeting:
        """On the first learner. torch's own server would listen on every interface."""
        if folder is not None:
            return Meeting(host, file=f"{folder}/{uuid.uuid4()}")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family)
        return Meeting(host, self._listener.getsockname()[1])

    def join(self, meeting: Meeting, device: torch.device) -> None:
        # Left alone, gloo takes the host name's address, which is often one that nobody can reach.
        interface = _interface_towards(meeting.host)
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            if meeting.file or variable not in os.environ:
                os.environ[variable] = interface
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        with exchanging():
            store: Any
            if meeting.file:
                store = dist.FileStore(meeting.file, self.size)  # type: ignore[attr-defined]
            else:
                ours = self._listener.detach() if self._listener else None
                store = dist.TCPStore(  # type: ignore[attr-defined]
                    meeting.host, meeting.port, self.size, not self.rank, master_listen_fd=ours
                )
            dist.init_process_group(backend, None, _PATIENCE, self.size, self.rank, store)

    def tell(self, message: Any = None) -> Any:
        """Return the first learner's message, on all of them."""
        box = [message]
        with exchanging():
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]


class RelayedReplay:
    """Only the first learner has replay. The others get its answers, and so the same batches."""

    def __init__(self, replay: Any, team: Team) -> None:
        self._replay, self._team = replay, team

    def __getattr__(self, name: str) -> Callable[..., Any]:
        first = self._team.rank == 0
        method = getattr(self._replay, name) if first else lambda *_, **__: None
        if name in _ONLY_FIRST:
            return method
        return lambda *args, **options: self._team.tell(method(*args, **options))

    def fetch(self, *args: Any) -> Callable[[], Any]:
        if self._team.rank:
            return self._team.tell
        wait = self._replay.fetch(*args)
        return lambda: self._team.tell(wait())


def _interface_towards(host: str) -> str:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))  # this only chooses a route
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, found in interfaces if any(one.address == own for one in found))
