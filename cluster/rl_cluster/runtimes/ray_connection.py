"""Starting a Ray that stays on this machine, or joining one that exists."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import ray
from ray._private import ray_constants, services
from ray.exceptions import AuthenticationError

from rl_cluster.placement import ray_job
from rl_cluster.placement.flags import OWN_RAY
from rl_cluster.runtimes.ray_cleanup import cleanup_if_killed
from rl_cluster.runtimes.ray_directory import ray_directory
from rl_cluster.runtimes.user_modules import staged_modules
from rl_repr.compute.machine import memory_limit
from rl_repr.errors import ConfigError
from rl_repr.signals import STOP_SIGNALS

# Ray reads its token once per process. Supplying one keeps it from writing ~/.ray/auth_token.
_TOKEN = secrets.token_hex(32)


@contextmanager
def private_ray(cpus: int, gpus: int = 0) -> Iterator[None]:
    """Start a Ray for one run, which listens on loopback alone and contacts nothing.

    Left alone, Ray listens on every interface, finds its address by a route to a public DNS
    server, and asks the cloud metadata service where it is. It also counts GPUs that torch
    cannot use.
    """
    if ray.is_initialized():
        raise ConfigError(
            "This process is already connected to Ray. Pass address='auto' to train there, "
            "or call ray.shutdown() first."
        )
    workers = {"HOME": str(Path.home())}
    children = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        "RAY_enable_worker_prestart": "0",  # those would have the wrong HOME, and sit idle
        "RAY_worker_niceness": "0",  # at Ray's 15, any other program starves them
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with ExitStack() as cleanup:
        private, made = cleanup.enter_context(ray_directory())
        # No setting stops the metadata query, but Ray skips it if its HOME holds this file.
        Path(private, "ray_bootstrap_config.yaml").write_text("{}")
        cleanup.enter_context(patch.dict(os.environ, children))
        # This process read the loopback switch when it imported Ray, perhaps long ago.
        cleanup.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        cleanup.callback(ray.shutdown)
        os.environ["HOME"] = private
        # Ray's processes inherit this, so that a signal to the whole job leaves them for the save.
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                logging_level=logging.WARNING,
                runtime_env={"env_vars": workers},
                _temp_dir=private,
                _memory=memory_limit(),  # the limit that a local run has been checked against
            )
        finally:
            os.environ.update(workers)
            signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
        for directory in made:
            cleanup.enter_context(cleanup_if_killed(directory))
        cleanup.callback(_shut_down)
        yield


def _shut_down() -> None:
    """Ray would wait a second for each of its processes to heed a SIGTERM, which they block."""
    with patch.object(services.ConsolePopen, "terminate", subprocess.Popen.kill):
        ray.shutdown()


@contextmanager
def existing_ray(address: str, user_modules: Iterable[str] = ()) -> Iterator[None]:
    """Join the cluster at `address` and send it those modules, unless one is joined already."""
    if ray.is_initialized():
        yield
        return
    if address == OWN_RAY:
        raise ConfigError("--address local is for a single run. Leave --address out.")
    if "://" in address:
        raise ConfigError(
            "--address takes auto or HOST:PORT, on one of the cluster's nodes. From elsewhere, "
            "use `ray job submit` or `ray exec`."
        )
    with staged_modules(() if ray_job.has_working_dir() else user_modules) as folder:
        runtime_env = {"working_dir": folder} if folder else None
        try:
            ray.init(address=address, logging_level=logging.WARNING, runtime_env=runtime_env)
        except (ConnectionError, ValueError, AuthenticationError) as error:
            raise ConfigError(f"Cannot join a Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
