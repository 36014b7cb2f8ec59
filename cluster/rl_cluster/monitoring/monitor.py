"""Publishing a run's progress, on threads that training never waits for."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rl_cluster.faults.interruption import StopRequest
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.exporter import Exporter
from rl_cluster.monitoring.loggers.processes import chosen_loggers
from rl_cluster.monitoring.progress import RunProgress
from rl_cluster.monitoring.stores import FileStore, RedisStore, StatusStore, Unreachable
from rl_cluster.placement.flags import Placement
from rl_cluster.runtimes.stopwatch import charged_to

_SECONDS_BETWEEN_HEARTBEATS = 1
# This is the only delay that a store can cause, and it comes after the run has been saved.
_SECONDS_FOR_LAST_HEARTBEAT = 2


class Monitor:
    """Serves a run's Prometheus metrics and sends its heartbeats.

    It opens its port, parses the Redis URL and looks for the loggers' packages at once, so that a
    bad flag is refused before Ray starts.
    """

    def __init__(self, placement: Placement) -> None:
        chosen_loggers(placement)
        self._redis = RedisStore.named_by(placement.redis)
        self._exporter = Exporter(placement.metrics_host, placement.metrics_port)
        self.url = f"http://{self._exporter.address}/metrics"

    @contextmanager
    def publishing(
        self, progress: RunProgress, stop: StopRequest, display: Display
    ) -> Iterator[None]:
        """Publish `progress` during the block, and set `stop` if `rl-repr stop` asks for it."""
        with ExitStack() as cleanup:
            cleanup.enter_context(charged_to(progress.driver))
            cleanup.enter_context(self._exporter.serving(progress, display))
            for store in filter(None, [self._redis, FileStore(progress.directory)]):
                cleanup.enter_context(_sending_heartbeats(store, progress, stop, display))
            yield

    def close(self) -> None:
        self._exporter.close()


@contextmanager
def _sending_heartbeats(
    store: StatusStore, progress: RunProgress, stop: StopRequest, display: Display
) -> Iterator[None]:
    over = threading.Event()

    def send() -> None:
        reachable = True
        while True:
            last = over.is_set()
            try:
                if store.post(progress.status()) and not (stop or last):
                    display.say("Asked to stop. Stopping at the next round, with a checkpoint.")
                    stop.ask()
                reachable = True
            except Unreachable as error:
                if reachable:
                    display.warn(f"{error} Training goes on, and will keep trying.")
                reachable = False
            if last:
                return
            over.wait(_SECONDS_BETWEEN_HEARTBEATS)

    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(_SECONDS_FOR_LAST_HEARTBEAT)
