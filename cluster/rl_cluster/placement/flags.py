"""The flags that say where a run executes.

This is their only declaration. The command line builds its options from it, and the Python
functions check their keyword arguments against it.
"""

import sys
from typing import Any, Self

from pydantic import Field

from rl_cluster.faults.watch import PATIENCE
from rl_cluster.placement import ray_job
from rl_repr.compute.choices import Device
from rl_repr.errors import ConfigError
from rl_repr.settings import Flags

WAIT = 600  # seconds, unless `wait` is given
MOST_SECONDS = 10**9  # timers overflow not far beyond this
OWN_RAY = "local"  # the address that asks for a private Ray, as in `ray.init`
REDIS_VARIABLE = "RL_REPR_REDIS_URL"


def _flag(default: Any, description: str, **options: Any) -> Any:
    return Field(default, description=description, **options)


class Placement(Flags):
    """The flags that `train`, `resume`, `sweep` and `bench` share."""

    collectors: int | None = _flag(
        None, "Use N collectors. The default is one for each core, or 1 in a sweep.", ge=1
    )
    shards: int = _flag(1, "Split replay into N shards, at most one for each environment.", ge=1)
    inline: bool = _flag(False, "Run every worker in this process.")
    address: str | None = _flag(
        None,
        "Join the Ray cluster at HOST:PORT, or auto. local starts a private Ray for one run.",
        min_length=1,
    )
    device: Device = _flag("auto", "Train on this device. auto takes cuda if it works, else cpu.")
    threads: int | None = _flag(
        None,
        "Give the learner N threads. The default is one for each core up to 8, or 1 in a sweep.",
        ge=1,
        le=1024,
    )
    learners: int | None = _flag(
        None, "Split each batch over N learners, with a GPU each. The default is 1.", ge=1, le=256
    )
    patience: float = _flag(
        PATIENCE, "Treat a worker as frozen after this long a silence.", ge=1, le=MOST_SECONDS
    )
    nodes: int | None = _flag(
        None, "Start once N nodes are up. The default is all that `ray up` was to start.", ge=1
    )
    wait: float | None = _flag(
        None,
        f"Wait this long for a cluster's nodes, for room on it, and at the end for an object "
        f"store. The default is {WAIT}, but a full cluster that cannot grow refuses a single run "
        "at once.",
        ge=0,
        le=MOST_SECONDS,
    )
    runs_per_gpu: int | None = _flag(
        None,
        "Let N learners share each GPU. The default is 1, but a sweep measures how many fit.",
        ge=1,
        le=100,
    )
    metrics_port: int = _flag(
        0, "Serve Prometheus metrics on this port. 0 takes any free one.", ge=0, le=65535
    )
    metrics_host: str = _flag("127.0.0.1", "Serve those metrics on this address.", min_length=1)
    # The URL may hold a password, so it is left out of reprs and dumps.
    redis: str | None = _flag(
        None,
        f"Use the Redis at this URL to list runs. The default is ${REDIS_VARIABLE}.",
        repr=False,
        exclude=True,
    )
    wandb: str | None = _flag(
        None, "Also send the metrics to this Weights & Biases project.", min_length=1
    )
    mlflow: str | None = _flag(
        None, "Also send the metrics to this MLflow experiment.", min_length=1
    )

    @property
    def runtime(self) -> str:
        return "inline" if self.inline else "local" if self.address is None else "ray"

    @property
    def joins_a_cluster(self) -> bool:
        return self.address not in (None, OWN_RAY)

    @property
    def seconds_to_wait(self) -> float:
        return WAIT if self.wait is None else self.wait

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """Check a user's flags, and fill in those that Windows or a Ray job implies."""
        if unknown := flags.keys() - cls.model_fields.keys():
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        if sys.platform == "win32":
            if flags.get("address"):
                raise ConfigError(
                    "On Windows a run cannot use Ray. Leave --address out, or use Linux or WSL."
                )
            flags["inline"] = True
        if ray_job.is_job() and not (flags.get("inline") or flags.get("address")):
            flags["address"] = "auto"
        placement = cls.checked(**flags)
        if placement.inline and placement.address is not None:
            raise ConfigError("--inline runs without Ray, so it cannot take --address. Keep one.")
        if placement.inline and (placement.learners or 1) > 1:
            raise ConfigError("--inline has one process, and each of --learners needs its own.")
        if placement.nodes is not None and not placement.joins_a_cluster:
            raise ConfigError("--nodes counts a cluster's nodes, so it needs --address.")
        return placement
