"""Real servers on loopback, for as long as a test needs them."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from processes import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"


def installed(program):
    """Its path. What Debian lacks is installed from conda-forge, inside the virtual environment."""
    return shutil.which(program) or shutil.which(program, path=Path(sys.prefix, "conda/bin"))


def needs(program):
    return pytest.mark.skipif(not installed(program), reason=f"`make test-all` installs {program}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def serving(port, *command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            assert wait_until(lambda: listens(port) or server.poll() is not None)
            assert server.poll() is None
            yield server
        finally:
            server.kill()


def redis_server(port, password):
    flags = ["--port", str(port), "--bind", "127.0.0.1", "--requirepass", password, "--save", ""]
    return serving(port, "redis-server", *flags)


@contextmanager
def minio(port, folder):
    """An S3 server, whose credentials come from the environment's variables."""
    address = f"127.0.0.1:{port}"
    flags = ["--address", address, "--certs-dir", f"{folder}-certs", "--quiet"]

    def ready():
        with suppress(OSError), urlopen(f"http://{address}/minio/health/cluster"):
            return True

    with serving(port, installed("minio"), "server", folder, *flags) as server:
        wait_until(ready, server)
        yield server


@contextmanager
def prometheus(targets):
    """On the shipped files, but for where it finds targets and how often. Yields `query`."""
    shutil.copytree(DEPLOY / "prometheus", "prometheus")
    file, port = Path("prometheus/prometheus.yml"), free_port()
    shipped = file.read_text().replace("/tmp/rl-repr-targets", str(targets))
    file.write_text(shipped.replace("scrape_interval: 5s", "scrape_interval: 1s"))

    def query(expression):
        with urlopen(
            f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}"
        ) as r:
            found = json.load(r)["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def ready():
        with suppress(OSError):
            return query("1 + vector(1)")

    with serving(
        port,
        "prometheus",
        f"--config.file={file}",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ) as server:
        wait_until(ready, server)
        yield query
