"""What the head of cluster/aws.yaml needs to start a worker, on stand-ins for AWS."""

import json
import re
import runpy
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray.autoscaler
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from servers import DEPLOY

CLUSTER = DEPLOY.parent / "cluster"
CANONICAL = "099720109477"
UBUNTU = "ubuntu/images/hvm-ssd-gp3/ubuntu-{}-server-{}"
IMAGES = [
    ("ami-older", CANONICAL, UBUNTU.format("noble-24.04-amd64", 1), "available", "2025-01"),
    ("ami-right", CANONICAL, UBUNTU.format("noble-24.04-amd64", 2), "available", "2025-02"),
    ("ami-pending", CANONICAL, UBUNTU.format("noble-24.04-amd64", 3), "pending", "2025-03"),
    ("ami-arm", CANONICAL, UBUNTU.format("noble-24.04-arm64", 3), "available", "2025-03"),
    ("ami-forged", "111111111111", UBUNTU.format("noble-24.04-amd64", 3), "available", "2025-03"),
]


@pytest.fixture
def cluster():
    return prepare_config(yaml.safe_load((CLUSTER / "aws.yaml").read_text()))  # as Ray reads it


@pytest.fixture
def resolved(monkeypatch):
    """The file as resolve-images leaves it, where only EC2 may be called."""

    def describe_images(*, Owners, Filters):
        wanted = {one["Name"]: one["Values"] for one in Filters}
        found = [
            {"ImageId": image, "CreationDate": date}
            for image, owner, name, state, date in IMAGES
            if owner in Owners and state in wanted["state"] and fnmatchcase(name, *wanted["name"])
        ]
        return {"Images": found}

    def client(service, region_name):
        assert (service, region_name) == ("ec2", "us-west-2")
        return SimpleNamespace(describe_images=describe_images)

    def resolve(cluster):
        (file := Path("ray_bootstrap_config.yaml")).write_text(json.dumps(cluster))
        monkeypatch.setattr(sys, "argv", ["resolve-images", str(file)])
        runpy.run_path(str(CLUSTER / "resolve-images"), run_name="__main__")
        return json.loads(file.read_text())

    monkeypatch.setitem(sys.modules, "boto3", SimpleNamespace(client=client))
    return resolve


def test_a_worker_needs_only_the_policies_that_ray_gives_the_head(cluster, resolved):
    # Read as text, since importing it takes boto3.
    source = Path(ray.autoscaler.__file__).with_name("_private").joinpath("aws/config.py")
    policies = re.findall(r"arn:aws:iam::aws:policy/(\w+)", source.read_text())
    # The first allows ec2:*, and making the spot service's role. Neither allows SSM or PassRole.
    assert policies == ["AmazonEC2FullAccess", "AmazonS3FullAccess"]

    validate_config(on_head := resolved(cluster))
    kinds = on_head["available_node_types"]
    assert kinds["collectors"]["node_config"]["ImageId"] == "ami-right"
    assert "IamInstanceProfile" not in kinds["collectors"]["node_config"]
    # The head's own image is looked up with the user's rights, and it launches no second head.
    assert kinds["learners"] == cluster["available_node_types"]["learners"]
    assert kinds["learners"]["max_workers"] == 0
    assert resolved(on_head) == on_head


@pytest.mark.parametrize("commands", ["head_setup_commands", "head_start_ray_commands"])
def test_every_kind_of_ray_up_resolves_the_file_that_the_autoscaler_reads(cluster, commands):
    *earlier, start = cluster["head_start_ray_commands"]
    assert start.endswith("--autoscaling-config=$HOME/ray_bootstrap_config.yaml")
    before = earlier if commands == "head_start_ray_commands" else cluster[commands]
    assert any(one.endswith("cluster/resolve-images ~/ray_bootstrap_config.yaml") for one in before)


def test_an_image_that_does_not_exist_fails_ray_up(cluster, resolved):
    cluster["available_node_types"]["collectors"]["node_config"]["ImageId"] = f"{CANONICAL}/nil-*"
    with pytest.raises(SystemExit, match=r"no image named nil-\* in us-west-2.*ray down"):
        resolved(cluster)


def test_the_first_workers_fit_a_new_accounts_spot_quota(cluster):
    workers = cluster["available_node_types"]["collectors"]
    size = re.fullmatch(r"c7i\.(\d*)xlarge", workers["node_config"]["InstanceType"])[1]
    vcpus = 4 * int(size or 1)
    assert workers["resources"]["CPU"] == vcpus / 2
    assert 0 < workers["min_workers"] * vcpus <= 5


def test_every_package_is_installed_by_the_script_that_waits(cluster):
    for commands in (cluster["head_setup_commands"], cluster["worker_setup_commands"]):
        assert not any("apt" in command for command in commands)
        assert "cloud-init status --wait" in commands[0]
        assert commands[1].startswith("~/rl_repr/scripts/install-packages make ")
