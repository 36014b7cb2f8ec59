"""Starting a run's loggers, telling them of new metrics, and reporting their failures."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.loggers import child
from rl_cluster.placement.flags import Placement
from rl_repr.errors import ConfigError
from rl_repr.runs.metrics import MetricsLog


def chosen_loggers(placement: Placement) -> dict[str, str]:
    """The project of each logger that the flags ask for. A missing package is refused."""
    flags = {"wandb": placement.wandb, "mlflow": placement.mlflow}
    chosen = {name: project for name, project in flags.items() if project is not None}
    for name in chosen:
        # A folder of that name, as W&B leaves behind, is found too, but has no origin.
        if (found := find_spec(name)) is None or found.origin is None:
            raise ConfigError(
                f"--{name} needs the {name} package. Install it with rl-repr's {name} extra: "
                f'pip install "/path/to/rl_repr[{name}]"'
            )
    return chosen


@contextmanager
def sending_metrics(
    placement: Placement, directory: Path, metrics: MetricsLog, display: Display
) -> Iterator[None]:
    """Send what the loggers lack, and then each new line. On leaving, wait for them to end."""
    with ExitStack() as cleanup:
        for name, project in chosen_loggers(placement).items():
            logger = cleanup.enter_context(closing(_Logger(name, project, directory, display)))
            metrics.listeners.append(logger.tell)
            cleanup.callback(logger.tell_end, metrics)
        yield


class _Logger:
    def __init__(self, name: str, project: str, directory: Path, display: Display) -> None:
        self._name, self._display = name, display
        self._log = directory / child.FOLDER / f"{name}.log"
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._log.parent.mkdir(exist_ok=True)
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", child.__name__, name, project, directory],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    start_new_session=True,  # Ctrl-C must not end it before the last lines
                )
        except (OSError, ValueError) as error:
            self._warn(f"{error}.")

    def tell(self, message: int | str) -> None:
        """Send the size of `metrics.jsonl`, or `child.END`."""
        if (process := self._process) is None:
            return
        assert process.stdin is not None
        with suppress(OSError):
            process.stdin.write(f"{message}\n".encode())
        if process.poll() is not None:
            self.close()

    def tell_end(self, metrics: MetricsLog) -> None:
        self.tell(metrics.size)
        self.tell(child.END)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        try:
            process.communicate(timeout=child.SECONDS_TO_END + 5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        if process.returncode:
            said = []
            with suppress(OSError):
                said = self._log.read_text(errors="replace").splitlines()
            causes = [line.removeprefix(child.FAILED) for line in said if child.FAILED in line]
            self._warn(causes[-1] if causes else f"See {self._log}.")

    def _warn(self, cause: str) -> None:
        self._display.warn(
            f"The {self._name} logger failed. {cause} The run is not affected, and `rl-repr "
            f"resume` with --{self._name} sends what is missing, even once it has finished."
        )
