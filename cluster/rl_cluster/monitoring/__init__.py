"""Showing a running run to others, on threads that training never waits for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rl_cluster.faults.interruption import StopRequest
from rl_cluster.monitoring.boards import DirectoryBoard, Registry
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.exporter import Exporter
from rl_cluster.monitoring.heartbeat import beating
from rl_cluster.monitoring.live import Live
from rl_cluster.placement.plan import Placement
from rl_cluster.runtimes.stopwatch import charged_to


class Monitor:
    """Takes its port and reads its URL at once, so that either is refused before Ray starts."""

    def __init__(self, placement: Placement) -> None:
        self._registry = Registry.named_by(placement.redis_url)
        self._exporter = Exporter(placement.metrics_host, placement.metrics_port)
        self.url = f"http://{self._exporter.address}/metrics"

    @contextmanager
    def showing(self, live: Live, stop: StopRequest, display: Display) -> Iterator[None]:
        with ExitStack() as cleanup:
            cleanup.enter_context(charged_to(live.driver))
            cleanup.enter_context(self._exporter.serving(live, display))
            for board in filter(None, [self._registry, DirectoryBoard(live.directory.path)]):
                cleanup.enter_context(beating(board, live, stop, display))
            yield

    def close(self) -> None:
        self._exporter.close()
