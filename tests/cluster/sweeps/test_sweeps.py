"""Sweeps: what they list, and running them."""

import json
import signal
import subprocess
from collections import Counter
from pathlib import Path

import psutil
import pytest

import rl_cluster
from conftest import RL_REPR, run_command
from invented_runs import invent
from processes import survivors, wait_until
from rl_cluster.sweeps.grid import jobs, read_grid
from rl_cluster.sweeps.shipped import suites
from rl_repr import ConfigError
from rl_repr.analysis.report import Report
from rl_repr.envs.names import canonical_id

TINY = {"preset": "smoke", "steps": 8, "inline": True, "device": "cpu", "quiet": True, "out": "out"}


def listed(cli, arguments):
    result = cli("sweep", *arguments.split(), "--dry-run", "--json")
    assert result.returncode == 0, result.stderr
    return [run["directory"] for run in json.loads(result.stdout)]


def summaries():
    files = Path("out").glob("*/*/*/summary.json")
    return {str(file.parent): json.loads(file.read_text()) for file in files}


def sweeping(arguments):
    with Path("errors.txt").open("w") as log:
        command = [RL_REPR, "sweep", *arguments.split()]
        return psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)


def test_the_suites_are_the_papers():
    known = suites()
    assert {name: len(set(envs)) for name, envs in known.items()} == {
        "atari100k": 26,
        "atari49": 49,
        "dmc23": 23,
        "dmc6": 6,
    }
    assert set(known["atari100k"]) < set(known["atari49"])
    assert all(canonical_id(env) == env for envs in known.values() for env in envs)


@pytest.mark.parametrize(
    ("table", "runs"),
    [
        pytest.param("psrl-table1", 8 * 26 * 10, marks=pytest.mark.slow),
        ("psrl-table2", 9 * 6 * 10),
        pytest.param("dreamerv3-atari", 26 * 5, marks=pytest.mark.slow),
        ("psrl-table3", 5 * 6 * 10),
        ("psrl-table4", 3 * 6 * 10),
        pytest.param("bbf-table", 2 * 26 * 10, marks=pytest.mark.slow),
        pytest.param("bbf-objectives", 2 * 26 * 10, marks=pytest.mark.slow),
        pytest.param("drqv2-figures", 23 * 10, marks=pytest.mark.slow),
        ("tempal-table2", 3 * 9 * 3),
        ("tempal-figure3", 2 * 49 * 3),
    ],
)
def test_each_table_of_the_papers_is_a_sweep_of_distinct_runs(table, runs):
    work = jobs(read_grid(table, {}, {})[1])
    assert len({job.name for job in work}) == len({repr(job.config) for job in work}) == runs
    for _, config in work:
        assert config.preset == "paper"
        if table == "psrl-table2":
            frames = [n * config.env.action_repeat for n in (config.eval.every, config.steps)]
            assert frames == [100_000, 500_000]
        if table == "psrl-table3":
            assert config.augmentation.crop == config.augmentation.translate == 0


def test_a_dry_run_lists_each_combination_once_a_seed_at_a_time_and_writes_nothing(cli):
    work = listed(cli, "der,drq --env pong,Pong --env Catch --seeds 3-4 agent.n_step=1,5")
    assert len(work) == 16
    assert work[:3] == [
        "runs/der+drq/der,agent.n_step=1/Pong/seed3",
        "runs/der+drq/der,agent.n_step=5/Pong/seed3",
        "runs/der+drq/drq,agent.n_step=1/Pong/seed3",
    ]
    assert [name[-1] for name in work] == ["3"] * 8 + ["4"] * 8
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(("text", "seeds"), [("3", "012"), ("7-7", "7"), ("5,0,5", "50")])
def test_seeds_are_a_count_a_range_or_a_list(cli, text, seeds):
    assert "".join(name[-1] for name in listed(cli, f"der --env Catch --seeds {text}")) == seeds


def test_a_file_names_recipe_files_beside_it_and_flags_win(cli):
    Path("study").mkdir()
    Path("study/wide.yaml").write_text("recipe: der\nenv: Catch\nagent: {hidden_size: 99}")
    text = "\ufeffrecipes: [wide.yaml]\r\nseeds: 5\r\nframes: 1e4\r\n"
    text += "settings:\r\n  agent: {n_step: [1, 2]}\r\n"
    Path("study/mine.yaml").write_text(text, newline="")
    assert listed(cli, "study/mine.yaml --seeds 1 --steps 50 agent.n_step=2,3") == [
        "runs/mine/wide,agent.n_step=2/Catch/seed0",
        "runs/mine/wide,agent.n_step=3/Catch/seed0",
    ]
    assert listed(cli, "study/wide.yaml") == ["runs/wide/wide/Catch/seed0"]


def test_naming_the_methods_of_a_finished_sweep_trains_nothing_and_names_them_in_reports(cli):
    def labels():
        runs = sorted(file.parent for file in Path("out").rglob("summary.json"))
        return set(Report(runs).sections[0].methods)

    def continued(text):
        Path("study.yaml").write_text(f"{text}\nenv: Pong")
        return [run["status"] for run in rl_cluster.sweep("study.yaml", out="out", quiet=True)]

    for folder, n_step in (("der", None), ("der,agent.n_step=1", 1), ("wide", 5)):
        settings = n_step and {"agent.n_step": n_step}
        invent(f"out/{folder}/Pong/seed0", "der", "Pong", 0, 1, settings=settings)
    Path("wide.yaml").write_text("recipe: der\nagent.n_step: 5")
    assert labels() == {"der", "der, n_step=1", "der, n_step=5"}

    methods = "methods: {Control: der, NAME: {recipe: der, agent: {n_step: 1}}}"
    assert continued(f"recipes: wide.yaml\n{methods.replace('NAME', 'Ours')}") == ["finished"] * 3
    assert labels() == {"Control", "Ours", "wide"}
    assert continued(methods.replace("NAME", "1/λ")) == ["finished"] * 2
    assert labels() == {"Control", "1/λ", "wide"}
    assert cli("sweep", "der", "--env", "Pong", "--out", "out", "name=DER, ours").returncode == 0
    assert labels() == {"DER, ours", "1/λ", "wide"}


def test_an_id_with_a_slash_is_one_directory(cli):
    [run] = listed(cli, "der --env maker:Suite/Game-v0 env.observation=pixels")
    assert run.endswith("/maker%3ASuite%2FGame-v0/seed0")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("methods: [der, drq]", "give each name its recipe"),
        ("methods: {A: {agent.n_step: 1}}", "A needs a recipe"),
        ("methods: {A: der, B: der}", "A and B have the same settings"),
        ("methods: {A: {recipe: der, agent.n_step: 0}}", "A on Pong: agent.n_step cannot be 0"),
        ("methods: {A: {recipe: der, lag: 1}}\nsettings: {lag: [0, 2]}", "A cannot set lag"),
        ("recipes: der\nsettings: {name: [A, B]}", "name cannot be a list"),
    ],
)
def test_unclear_methods_are_refused(text, cause):
    Path("study.yaml").write_text(f"{text}\nenv: Pong")
    with pytest.raises(ConfigError, match=cause):
        rl_cluster.sweep("study.yaml", dry_run=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("der,prsl --env Pong", "the nearest is 'psrl'"),
        ("psrl-tabel1", "psrl-table1"),
        ("der --env atari100", "The suites are atari100k"),
        ("der", "No environment"),
        ("der,sac --env Pong", "sac on Pong: Pong has discrete actions"),
        ("der --env Pong agent.n_step=1,0", "agent.n_step cannot be 0"),
        ("der --env Pong agent.n_step=[]", "empty list"),
        ("der --env Pong eval.every=10,000", "Write 10_000"),
        ("der --env Pong --seeds 0", "give a count"),
        ("der --env Pong --seeds 1e99", "give a count"),
        ("der --env Pong --seeds 99999999999999999999999", "give a count"),
        ("der --env atari49 --seeds 1000", "49,000 runs"),
        ("der --env Pong seed=1,2", "--seeds"),
        ("der --env Pong --metrics-port 9400", "each takes a free port"),
        ("der --env Pong --parallel 0", "--parallel"),
        ("der --env Pong,absent:Game-v0", "Cannot load the environment"),
        ("typo.yaml", "unknown key seed; the nearest is seeds"),
        ("empty.yaml", "must list its `recipes`"),
        ("missing.yaml", "Cannot read"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(cli, arguments, cause):
    Path("typo.yaml").write_text("recipes: der\nenv: Pong\nseed: 3")
    Path("empty.yaml").write_text("{}")
    result = cli("sweep", *arguments.split())
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_failed_run_stops_no_other_and_the_next_sweep_mends_and_extends(cli, train):
    Path("infinite-reward").touch()
    flags = (
        "der --env faulty:Cued-v0,Catch --preset smoke --inline --device cpu --out out --parallel 2"
    )
    result = cli("sweep", *flags.split(), "--steps", 60, "--json")
    failed, finished = json.loads(result.stdout)
    assert (result.returncode, failed["status"], finished["status"]) == (1, "failed", "finished")
    assert "reward" in failed["error"]
    assert finished["score"] == train(steps=60).summary["score"]["mean"]

    with pytest.raises(ConfigError, match=r"run with agent\.n_step=3, but this sweep asks for 2"):
        rl_cluster.sweep("der", env="Catch", **TINY | {"steps": 60}, settings={"agent.n_step": 2})
    with pytest.raises(ConfigError, match="run with steps=60, but this sweep asks for 8"):
        rl_cluster.sweep("der", env="Catch", **TINY)
    Path("infinite-reward").unlink()
    assert cli("sweep", *flags.split(), "--steps", 70).returncode == 0
    assert [(run["steps"], len(run["resumes"])) for run in summaries().values()] == [(70, 1)] * 2


def test_extended_runs_and_new_ones_must_anneal_alike(train):
    train(steps=210, out="out/der/Catch/seed0")

    def plan(steps, **settings):
        flags = TINY | {"steps": steps, "settings": {"replay": settings} if settings else {}}
        return [
            run["status"]
            for run in rl_cluster.sweep("der", env="Catch", seeds=2, dry_run=True, **flags)
        ]

    assert plan(210) == ["finished", "new"]
    assert plan(300, beta_steps=210) == ["unfinished", "new"]
    for other in ({"steps": 300}, {"steps": 210, "beta_steps": 250}):
        with pytest.raises(ConfigError, match=r"add replay\.beta_steps=210"):
            plan(**other)


def test_a_setting_beats_eval_frames_and_a_path_keeps_its_commas(cli):
    work = jobs(read_grid("psrl-table2", {"seeds": 1}, {"eval.every": 5000})[1])
    assert {job.config.eval.every for job in work} == {5000}
    Path("a,b/c").mkdir(parents=True)
    assert len(listed(cli, "tempal --env Catch tempal.encoder_from=a,b/c")) == 1


@pytest.mark.slow
def test_stop_ends_a_sweep_and_a_killed_sweep_leaves_no_run_behind(cli):
    flags = "der --env Catch --seeds 3 --steps 1e6 --preset smoke --parallel 1 --out out"
    flags += " log_every=10"
    sweep = sweeping(flags)
    wait_until(lambda: any(run["steps"] for run in summaries().values()), sweep)
    assert "Another sweep is running" in cli("sweep", *flags.split()).stderr
    assert [run["status"] for run in rl_cluster.stop("out")] == ["stopped"]
    assert sweep.wait() == 143
    ((name, first),) = summaries().items()

    sweep = sweeping(flags)
    wait_until(lambda: summaries()[name]["steps"] > first["steps"], sweep)
    children = sweep.children(recursive=True)
    sweep.kill()
    sweep.wait()
    assert children
    assert survivors(children) == []
    assert [run["status"] for run in summaries().values()] == ["stopped"]


@pytest.mark.slow
def test_an_interrupted_sweep_ends_with_every_run_finished(train, monkeypatch):
    monkeypatch.setenv("RL_REPR_TARGETS", "targets")
    flags = "der,drq --env Breakout --seeds 2 --preset smoke --device cpu --parallel 2"
    flags += " --out out eval.episodes=1 env.max_episode_frames=400 log_every=10"

    def under_way():
        states = Counter(
            run["status"] for run in summaries().values() if 0 < run["steps"] < 230 or run["score"]
        )
        return states["finished"] and states["running"]

    sweep = sweeping(flags)
    files = wait_until(
        lambda: len(found := list(Path().glob("targets/*.json"))) == 2 and found, sweep
    )
    assert len({json.loads(file.read_text())[0]["targets"][0] for file in files}) == 2
    wait_until(under_way, sweep)
    started = sweep.children(recursive=True)
    sweep.send_signal(signal.SIGINT)
    assert sweep.wait() == 130
    assert survivors(started) == []
    before = summaries()
    assert {run["status"] for run in before.values()} == {"finished", "stopped"}

    again = run_command("sweep", *flags.split())
    assert again.returncode == 0, again.stderr
    after = summaries()
    assert [(run["status"], run["steps"]) for run in after.values()] == [("finished", 300)] * 4
    for name, run in before.items():
        if run["status"] == "finished":
            assert after[name] == run
        else:
            assert after[name]["resumes"] == [{"steps": run["steps"], "steps_lost": 0}]
    settings = {"env.max_episode_frames": 400}
    unbroken = next(run for run in before.values() if run["status"] == "finished")
    experiment = {key: unbroken[key] for key in ("recipe", "env", "seed")}
    alone = train(**experiment, eval_episodes=1, settings=settings).summary
    assert unbroken["weights_sha256"] == alone["weights_sha256"]
