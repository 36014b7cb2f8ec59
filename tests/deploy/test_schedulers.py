"""The Slurm batch file on a real Slurm of two nodes, and the KubeRay job against its schemas."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from machines import HOME, network
from processes import wait_until
from rl_repr.settings import documents
from servers import DEPLOY, needs

SLURM = f"""
ClusterName=lab
SlurmctldHost=head
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation={HOME}/state
SlurmdSpoolDir={HOME}/spool
SlurmctldLogFile={HOME}/slurmctld.log
SlurmdLogFile={HOME}/slurmd.log
NodeName=head CPUs=2 RealMemory=8000
NodeName=other CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""
RUN = "der --env Catch --preset smoke --steps 500 --envs 2 --collectors 2 --learners 2 --threads 1"
RUN += " env.frame_size=36 log_every=10"


def test_the_ray_jobs_pods_are_valid_and_it_saves_the_run_that_it_trains():
    kubernetes = pytest.importorskip("kubernetes_validate")
    spec = documents.read(DEPLOY / "kuberay/rayjob.yaml")["spec"]
    cluster, words = spec["rayClusterSpec"], shlex.split(spec["entrypoint"])
    head, workers = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    for group in (head, *workers):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]}
        kubernetes.validate(pod, "1.33", strict=True)
    with pytest.raises(kubernetes.ValidationError):
        kubernetes.validate(pod | {"spec": {"container": []}}, "1.33", strict=True)

    flags = dict(zip(words, [*words[1:], None], strict=True))
    hook = head["template"]["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert (hook, "--resume" in flags) == (["rl-repr", "stop", flags["--out"]], True)
    assert int(flags["--nodes"]) == 1 + sum(group["replicas"] for group in workers)
    pins = (DEPLOY.parent / "constraints.txt").read_text()
    assert cluster["rayVersion"] == re.search(r"^ray==(.*)", pins, re.M)[1]


@pytest.mark.slow
@pytest.mark.long
@needs("sbatch")
@pytest.mark.skipif(os.geteuid(), reason="it makes network namespaces")
def test_a_warned_slurm_job_saves_requeues_and_ends_with_its_twins_weights(tmp_path):
    def summary(name="run"):
        with suppress(FileNotFoundError):
            return json.loads((head.home / name / "summary.json").read_text())
        return {"steps": 0}

    def slurm(command, machine=None):
        return (machine or head).run(f"SLURM_CONF=~/slurm.conf {command}")

    with network(tmp_path, ["head", "other"]) as machines:
        head = machines["head"]
        for machine in machines.values():
            (machine.home / "slurm.conf").write_text(SLURM)
            (machine.home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
            (machine.home / "ray_bootstrap_config.yaml").write_text("{}")
            slurm("slurmctld; " * (machine is head) + "SLURM_CONF=~/slurm.conf slurmd", machine)
        job = slurm(f"sbatch --parsable --nodes 2 {DEPLOY}/slurm/train.sbatch run {RUN}").strip()

        def state():
            return re.search(r"JobState=(\w+)", slurm(f"scontrol show job {job}"))[1]

        def ended():
            return state() in ("COMPLETED", "FAILED")

        def log():
            return Path(head.home, f"slurm-{job}.out").read_text()

        wait_until(lambda: summary()["steps"] >= 250 or ended())
        assert not ended(), log()
        slurm(f"scancel --batch --signal USR1 {job}")  # as --signal does before the time limit
        wait_until(lambda: state() == "PENDING" or ended())
        assert state() == "PENDING", log()
        slurm(f"scontrol update JobId={job} StartTime=now")  # or it waits two minutes
        wait_until(ended)

        assert state() == "COMPLETED", log()
        (resumed,) = summary()["resumes"]
        assert (resumed["steps"] >= 250, resumed["steps_lost"]) == (True, 0)
        roles = summary()["placement"]["roles"]
        assert {roles[name]["host"] for name in ("learner", "learner 1")} == {"head", "other"}
        head.run(f"rl-repr train {RUN} --out twin")
        assert summary()["weights_sha256"] == summary("twin")["weights_sha256"]
