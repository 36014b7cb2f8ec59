"""The files in cluster/ and deploy/, as far as they can be checked without Docker or a cloud."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from ray.autoscaler._private import commands as launcher
from ray.autoscaler._private.util import prepare_config, validate_config

from rl_cluster.monitoring.exporter import METRICS, TARGETS
from rl_repr.settings import documents
from servers import DEPLOY, listens, needs

ROOT = DEPLOY.parent
SERVICES = documents.read(DEPLOY / "compose.yaml")["services"]
CLUSTERS = {file.name: documents.read(file) for file in (ROOT / "cluster").glob("*.yaml")}
RAYS_WORKER_PORTS = range(10_002, 20_000)


@pytest.mark.parametrize("name", ["cluster.yaml", "aws.yaml"])
def test_a_cluster_file_suits_ray_and_installs_the_same_on_every_node(name):
    file = prepare_config(CLUSTERS[name])
    validate_config(file)
    assert file["auth_mode"] == "token"
    assert not file["docker"]  # so the object store has the machine's own shared memory
    for commands in (file["head_setup_commands"], file["worker_setup_commands"]):
        assert "~/rl_repr/cluster/install-node" in commands
    start = file["head_start_ray_commands"][-1]
    assert "RAY_USAGE_STATS_REPORT_URL= " in start
    assert "--disable-usage-stats" in start
    port = re.search(r"--port=(\d+)", start)[1]
    assert file["worker_start_ray_commands"][-1].endswith(f":{port}")
    assert all((ROOT / source).exists() for source in file["file_mounts"].values())
    assert file["file_mounts"] == CLUSTERS["cluster.yaml"]["file_mounts"]


@pytest.mark.parametrize("name", CLUSTERS)
def test_ray_up_does_not_warn_that_no_workers_will_start(name, monkeypatch):
    monkeypatch.setattr(launcher.cli_logger, "warning", lambda text, *_: pytest.fail(text))
    launcher.warn_about_bad_start_command(CLUSTERS[name]["head_start_ray_commands"])


def test_workers_are_sent_the_heads_python_version_and_ray_is_pinned():
    record = re.search(r"^record=(.+)/[^/]+$", (ROOT / "cluster/install-node").read_text(), re.M)
    assert record[1] in CLUSTERS["cluster.yaml"]["file_mounts"].values()
    assert re.search(r"^ray==[\d.]+$", (ROOT / "constraints.txt").read_text(), re.M)


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_shipped_ports_are_distinct_and_clear_of_rays_workers(name):
    ports = re.findall(r"port=(\d+)", CLUSTERS[name]["head_start_ray_commands"][-1])
    ports += re.findall(r"^port (\d+)", SERVICES["redis"]["command"][-1], re.M)
    ports += re.findall(r"listen-address=.*:(\d+)", SERVICES["prometheus"]["command"][-1])
    ports += [SERVICES["grafana"]["environment"]["GF_SERVER_HTTP_PORT"]]
    assert len(set(ports)) == len(ports) == 5
    assert [port for port in map(int, ports) if port in RAYS_WORKER_PORTS or port == 6379] == []


def test_starting_ray_on_a_taken_port_names_it_and_leaves_its_occupant_alone():
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        # Without `ray` on its path, it could not start one by mistake.
        command = [ROOT / "cluster/start-ray", "--head", f"--port={port}"]
        result = subprocess.run(command, capture_output=True, text=True, env={"PATH": "/bin"})
        assert listens(port)
    assert result.returncode == 2
    assert f"Port {port} is taken" in result.stderr
    assert "Change --port in the cluster's file" in result.stderr


def test_the_teardown_script_never_deletes_rented_machines():
    command = [sys.executable, ROOT / "cluster/stop-cluster", ROOT / "cluster/aws.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, env={"PATH": ""})
    assert (result.returncode, "Fetch the runs" in result.stderr) == (2, True)


def test_a_job_that_brings_half_of_the_project_is_refused(monkeypatch, train):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", '{"runtime_env": {"working_dir": "gcs://a"}}')
    monkeypatch.setattr("rl_repr.__file__", "/ray/working_dir_files/a/rl_repr/__init__.py")
    with pytest.raises(ValueError, match="Send only your own modules"):
        train()


def test_no_service_has_a_default_password_or_listens_beyond_loopback():
    grafana, redis = SERVICES["grafana"]["environment"], SERVICES["redis"]["environment"]
    for password in (grafana["GF_SECURITY_ADMIN_PASSWORD"], redis["REDIS_PASSWORD"]):
        assert re.fullmatch(r"\$\{\w+:\?.*\}", password)  # Compose refuses to start without it
    assert grafana["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert redis["REDIS_BIND"] == "${REDIS_BIND:-127.0.0.1}"
    assert "--web.listen-address=127.0.0.1:9090" in SERVICES["prometheus"]["command"]
    assert not any("ports" in service for service in SERVICES.values())


def test_the_image_is_built_from_what_a_node_gets_and_is_given_shared_memory():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copied = {part for line in lines if line.startswith("COPY") for part in line.split()[1:-1]}
    mounted = set(CLUSTERS["cluster.yaml"]["file_mounts"].values())
    assert copied - {"deploy/entrypoint"} == mounted - {"Makefile", "scripts", "deploy"}
    assert SERVICES["rl-repr"]["shm_size"] == "8gb"


def test_the_dashboards_are_what_their_generator_writes(tmp_path):
    subprocess.run([sys.executable, DEPLOY / "grafana/generate.py", tmp_path], check=True)
    shipped = {file.name: file.read_text() for file in (DEPLOY / "grafana/dashboards").iterdir()}
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == shipped
    assert json.loads(shipped["throughput.json"])["panels"][0]["title"] == "What is the bottleneck?"


def test_grafana_finds_its_data_source_and_prometheus_its_targets_without_editing():
    provisioning = DEPLOY / "grafana/provisioning"
    (source,) = documents.read(provisioning / "datasources/prometheus.yml")["datasources"]
    assert f"--web.listen-address={source['url'][7:]}" in SERVICES["prometheus"]["command"]
    (provider,) = documents.read(provisioning / "dashboards/rl-repr.yml")["providers"]
    assert (
        f"./grafana/dashboards:{provider['options']['path']}:ro" in SERVICES["grafana"]["volumes"]
    )
    for file in (DEPLOY / "grafana/dashboards").iterdir():
        board = json.loads(file.read_text())
        users = [panel for panel in board["panels"] if "targets" in panel]
        assert {one["datasource"]["uid"] for one in users + board["templating"]["list"]} == {
            source["uid"]
        }

    (job,) = documents.read(DEPLOY / "prometheus/prometheus.yml")["scrape_configs"]
    assert job["file_sd_configs"][0]["files"] == [f"{TARGETS}/*.json"]
    assert SERVICES["prometheus"]["volumes"][-1]["target"] == TARGETS


def test_alerts_dashboards_and_the_manual_name_only_metrics_that_exist():
    files = [DEPLOY / "prometheus/alerts.yml", *(DEPLOY / "grafana/dashboards").iterdir()]
    named = {name for file in files for name in re.findall(r"rl_repr_(\w+)", file.read_text())}
    assert named == METRICS.keys()
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    assert [name for name in METRICS if f"`{name}`" not in manual] == []


@needs("promtool")
def test_promtool_passes_the_configuration_and_a_test_of_each_alert():
    folder = DEPLOY / "prometheus"
    for command in ("check config prometheus.yml", "test rules alerts_test.yml"):
        subprocess.run(["promtool", *command.split()], cwd=folder, check=True)
    rules = documents.read(folder / "alerts.yml")["groups"][0]["rules"]
    tests = documents.read(Path(folder, "alerts_test.yml"))["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    for firing in (True, False):
        covered = {case["alertname"] for case in cases if ("exp_alerts" in case) == firing}
        assert covered == {rule["alert"] for rule in rules}
