"""The image, and the commands that start it, as far as they can be checked without Docker."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from rl_cluster.monitoring.exporter import TARGETS
from rl_repr.settings import documents
from servers import DEPLOY

SERVICES = documents.read(DEPLOY / "compose.yaml")["services"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
ENV = dict(
    pair.split("=") for line in re.findall("^ENV (.*)", DOCKERFILE, re.M) for pair in line.split()
)


def test_the_image_can_compile_and_can_render_on_an_nvidia_card():
    packages = re.search(r"apt-get install (.*?)&&", DOCKERFILE)[1].split()
    assert {"g++", "openssl", "libegl1", "libopengl0"} <= {*packages}
    assert {*ENV["NVIDIA_DRIVER_CAPABILITIES"].split(",")} == {"compute", "graphics", "utility"}
    vendor = re.search(r"echo '(.*)' +> /usr/share/glvnd/egl_vendor.d/10_nvidia.json", DOCKERFILE)
    assert json.loads(vendor[1])["ICD"] == {"library_path": "libEGL_nvidia.so.0"}


def test_any_uid_has_a_name_and_a_home_in_the_image():
    assert ENV["USER"]  # which getpass reads before it asks /etc/passwd
    assert f"chmod 1777 {ENV['HOME']}" in DOCKERFILE
    assert not re.search("^USER", DOCKERFILE, re.M)  # only root can become the mount's owner
    entrypoint = json.loads(re.search("^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1])
    assert f"COPY deploy/entrypoint {entrypoint[-1]}\n" in DOCKERFILE


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="it changes its user")
@pytest.mark.parametrize(("user", "ids"), [(None, (54321, 54322)), (54323, (54323, 54323))])
def test_a_run_belongs_to_the_owner_of_the_mount_or_to_the_user_asked_for(user, ids):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        mount = Path(name)
        (mount / "rl-repr").write_text('#!/bin/sh\nmkdir "$2"; id -G\n')
        (mount / "rl-repr").chmod(0o755)
        shutil.copy(DEPLOY / "entrypoint", mount)
        os.chown(mount, 54321, 54322)
        mount.chmod(0o777 if user else 0o755)
        groups = subprocess.check_output(
            ["sh", "entrypoint", "--out", "my run"],
            cwd=mount,
            env={"PATH": f"{mount}:{os.defpath}"},
            user=user,
            group=user,
            extra_groups=[] if user else [0],
        )
        made = (mount / "my run").stat()
    assert (made.st_uid, made.st_gid) == ids
    assert groups.split() == [b"%d" % ids[1]]


def test_compose_has_the_same_service_with_and_without_a_gpu():
    with_gpu = dict(SERVICES["rl-repr-gpu"])
    devices = with_gpu.pop("deploy")["resources"]["reservations"]["devices"]
    # Any other capability would replace the image's NVIDIA_DRIVER_CAPABILITIES.
    assert devices == [{"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}]
    assert with_gpu == SERVICES["rl-repr"]


def test_the_manuals_docker_run_and_compose_leave_the_run_on_the_host_and_in_reach_of_prometheus():
    manual = (DEPLOY.parent / "docs/how-to/container.md").read_text().replace("\\\n", "")
    (command,) = re.findall("^docker run (.*) rl-repr train", manual, re.M)
    flags = [word.partition("=")[::2] for word in shlex.split(command)]
    service = SERVICES["rl-repr"]
    project, targets = service["volumes"]

    assert project == f"..:{service['working_dir']}"
    assert (targets["target"], targets["bind"]) == (TARGETS, {"create_host_path": False})
    assert service["network_mode"] == SERVICES["prometheus"]["network_mode"] == "host"
    assert {
        ("--volume", f"$PWD:{service['working_dir']}"),
        ("--workdir", service["working_dir"]),
        ("--mount", f"type=bind,source={targets['source']},target={TARGETS}"),
        ("--network", "host"),
        ("--shm-size", service["shm_size"]),
        ("--init", ""),
    } <= {*flags}
