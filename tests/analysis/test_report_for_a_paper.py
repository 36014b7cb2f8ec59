"""`report` on a researcher's own work: names, tasks, reference scores, curves and LaTeX."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import rl_cluster
from invented_runs import invent
from rl_repr import ConfigError
from rl_repr.analysis import drawing, random_play
from rl_repr.analysis.report import Report, charts, curves, latex, metrics, tables
from rl_repr.analysis.report.formats import file_stems
from rl_repr.analysis.report.look import Look
from rl_repr.analysis.report.references import Reference, read_references
from rl_repr.envs import EnvConfig

SPR = {"objectives.spr": {}}


def read(**options):
    return Report(sorted(file.parent for file in Path("runs").rglob("summary.json")), **options)


def run(env, score, *, seed=0, name=None, stored=None, **others):
    """A `der` run. Its environment need not exist."""
    stored = {"env.id": env} | ({"name": name} if name else {}) | (stored or {})
    folder = f"runs/{len(list(Path().glob('runs/*'))):02}"
    return invent(folder, "der", "own:Any-v0", seed, score, stored=stored, **others)


def two_by_two():
    for env, scores in {"own:A-v0": (20, 40, 60, 80), "own:B-v0": (-9, -7, -5, -3)}.items():
        for number, score in enumerate(scores):
            run(env, score, seed=number % 2, settings={"agent.n_step": 1} if number > 1 else {})


def means(report):
    return {one["method"]: one["mean"]["value"] for one in report.as_json()["aggregates"]}


def test_a_label_has_what_differs_and_the_caption_has_the_rest():
    shared = {"agent.batch_size": 7, "env.max_episode_frames": 99}
    for score, own in enumerate([{}, *({"objectives.spr.weight": x} for x in (3, 0.5))]):
        for env in ("own:A-v0", "own:B-v0"):
            run(env, score, preset="cpu", settings=shared | own)
    [section] = read().sections
    assert section.scores == {
        "der": {"A-v0": [0], "B-v0": [0]},
        "der + spr, weight=3.0": {"A-v0": [1], "B-v0": [1]},
        "der + spr, weight=0.5": {"A-v0": [2], "B-v0": [2]},
    }
    assert section.settings == [
        "All runs use the cpu preset, with agent.batch_size=7, env.max_episode_frames=99."
    ]


def test_a_control_alone_at_its_budget_keeps_what_makes_it_one():
    run("own:A-v0", 1, settings={"steps": 5000, "agent.n_step": 1})
    run("own:A-v0", 2)
    assert [list(section.methods) for section in read().sections] == [["der, n_step=1"], ["der"]]


def test_a_shared_name_pools_no_different_settings():
    run("own:A-v0", 1, name="Ours", settings={"agent.n_step": 1})
    run("own:A-v0", 2, name="Ours", settings={"agent.n_step": 2}, seed=1)
    run("own:A-v0", 3, name="Control")
    run("own:A-v0", 4, seed=1)
    assert read().sections[0].scores == {
        "Control": {"A-v0": [3, 4]},
        "Ours, n_step=1": {"A-v0": [1]},
        "Ours, n_step=2": {"A-v0": [2]},
    }


def test_two_names_keep_equal_settings_apart():
    run("own:A-v0", 1, name="Before")
    run("own:A-v0", 2, name="After")
    assert read().sections[0].scores == {"Before": {"A-v0": [1]}, "After": {"A-v0": [2]}}


def test_a_named_method_may_be_tuned_by_task_and_the_report_says_so():
    run("own:A-v0", 1, name="Ours", settings={"agent.n_step": 1})
    run("own:B-v0", 2, name="Ours", settings={"agent.n_step": 2})
    found = read()
    note = (
        "The settings of Ours differ by environment: "
        "agent.n_step=1 on A-v0; agent.n_step=2 on B-v0."
    )
    assert found.sections[0].scores == {"Ours": {"A-v0": [1], "B-v0": [2]}}
    assert (found.warnings, note in found.sections[0].settings) == ([note], True)


def test_arguments_and_wrappers_make_another_task_and_a_tasks_needs_no_other_method():
    run("own:A-v0", 1, stored={"env.kwargs.size": 5, "env.kwargs.walls": True})
    run("own:A-v0", 2, name="Ours", stored={"env.kwargs.size": 9, "env.kwargs.walls": True})
    run("own:B-v0", 3, stored={"env.keys": ["image"]})
    run("own:B-v0", 4, name="Ours", stored={"env.wrappers": ["own:Easy"]})
    [section] = read().sections
    assert section.scores == {
        "der": {"A-v0 (size=5)": [1], "B-v0": [3]},
        "Ours": {"A-v0 (size=9)": [2], 'B-v0 (wrappers=["own:Easy"])': [4]},
    }
    assert list(tables.improvement_chances(section)) == []
    assert 'Runs on B-v0 use env.keys=["image"].' in section.settings


def test_a_loss_joins_two_modules_environments_only_while_its_code_is_the_same():
    loss = {"objectives.own.type": "loss:Loss", "objectives.own.learning_rate": None}
    run("a:A-v0", 1, stored=loss, code={"a.py": "1", "loss.py": "1"})
    run("b:B-v0", 2, stored=loss, code={"b.py": "2", "loss.py": "1"})
    assert read().sections[0].scores == {"der": {"A-v0": [1], "B-v0": [2]}}
    shutil.rmtree("runs/01")
    run("b:B-v0", 2, stored=loss, code={"b.py": "2", "loss.py": "edited"})
    found = read()
    assert sorted(map(list, found.sections[0].scores.values())) == [["A-v0"], ["B-v0"]]
    assert found.versions[0].reason == "Runs were trained with different versions of loss.py."


def test_a_report_imports_no_environment():
    Path("noisy.py").write_text("open('imported', 'w').close()")
    for recipe in ("der", "psrl", "ppo"):
        invent(f"runs/{recipe}", recipe, "Pong", 0, 1, stored={"env.id": "noisy:Task-v0"})
    assert (len(read().groups), Path("imported").exists()) == (3, False)


def test_reference_scores_give_the_aggregates_of_atari():
    two_by_two()
    found = read(references={"a-v0": Reference(10, 110), "own:B-v0": Reference(-10, 0)})
    # A: 30 and 70 become 0.2 and 0.6. B: -8 and -4 become the same.
    assert means(found) == pytest.approx({"der": 0.2, "der, n_step=1": 0.6})
    ours = found.as_json()["aggregates"][1]
    assert ours["iqm"]["value"] == pytest.approx(0.6)
    assert (ours["mean"]["low"], ours["mean"]["high"]) == pytest.approx((0.5, 0.7))


def test_with_only_a_random_score_the_best_method_is_one_and_the_caption_says_so():
    two_by_two()
    found = read(references={"A-v0": Reference(20), "B-v0": Reference(0), "C-v0": Reference(0)})
    assert means(found) == pytest.approx({"der": 0.2, "der, n_step=1": 1})
    [section] = found.sections
    notes = " ".join(tables.aggregate_table(section, next(tables.comparisons(section))).notes)
    assert "1 is the best method's mean" in notes
    assert "B-v0 is in no aggregate" in notes
    assert "C-v0 are unused" in found.warnings[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "env,random,reference\nA-v0,-1.5,1200\nB-v0,2,\n"),
        (
            "a.csv",
            '\ufeffScores\r\n\r\nGame; Human score; Random\r\n"A-v0";1200;−1,5\r\nB-v0;;2\r\n;;',
        ),
        ("a.txt", "env\trandom\treference\tsource\nA-v0 \t-1.5\t1.2e3\tours\nB-v0\t2\n"),
        ("a.yaml", "A-v0: {random: -1.5, reference: 1200}\nB-v0: {random: 2}"),
    ],
)
def test_references_are_read_as_people_save_them(name, text):
    Path(name).write_text(text, encoding="utf-8", newline="")
    assert read_references(name) == {"A-v0": Reference(-1.5, 1200), "B-v0": Reference(2)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A-v0,1,2", "no header row"),
        ("env,random,refrence\nA-v0,1,2", "unknown column 'refrence'"),
        ("env,random,reference\nA-v0,1,1,500", "Line 2 of a.csv has too many cells"),
        ("env;random;reference\nA-v0;1;1.500", "thousands or a fraction"),
        ("env,random\nA-v0,nan", "'nan' for a score"),
        ("env,random\nA-v0,1\nA-v0,2", "Line 3 of a.csv gives A-v0 other scores"),
        ("env,reference\nA-v0,1", "add --random-play"),
        ("env,random,reference\nA-v0,2,1", "must be above random play's"),
    ],
)
def test_unclear_references_are_refused(cli, text, cause):
    run("own:A-v0", 1)
    Path("a.csv").write_text(text)
    done = cli("report", "runs", "--references", "a.csv")
    assert (done.returncode, cause in done.stderr, Path("report").exists()) == (2, True, False)


def test_random_play_follows_the_runs_protocol_and_is_measured_once(cli):
    # Every fourth step of this environment pays 7, and the runs end a game after 8 of its 12.
    run("scripted:Lives-v0", 20, settings={"env.max_episode_frames": 8})
    first = json.loads(cli("report", "runs", "--random-play", "--json").stdout)
    assert first["references"] == {"Lives-v0": {"random": 14, "reference": None, "games": 100}}
    assert (first["aggregates"], "only one method" in first["warnings"][0]) == ([], True)
    again = read(references=read_references("report/reference-scores.csv"), play=pytest.fail)
    assert again.references == {"Lives-v0": Reference(14)}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("python:make", "given as a Python function"),
        ("absent:A-v0", "cannot be measured on A-v0"),
        ("own:Repeated-v0", r"differ in env\.action_repeat"),
    ],
)
def test_random_play_that_cannot_be_measured_is_refused(env, cause):
    run(env, 1)
    if "Repeated" in env:
        run(env, 1, settings={"env.action_repeat": 2})
    with pytest.raises(ConfigError, match=cause):
        rl_cluster.report("runs", random_play=True, quiet=True)


@pytest.mark.parametrize(
    ("space", "allowed", "expected"),
    [
        (gym.spaces.Discrete(3, start=5), [1, 0, 1], {(5,), (7,)}),
        (gym.spaces.MultiDiscrete([2, 3], start=[0, -1]), [0, 1, 1, 1, 0], {(1, -1), (1, 0)}),
        (gym.spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], {(0, 1, 0), (0, 1, 1)}),
    ],
)
def test_random_play_takes_every_allowed_action_and_no_other(space, allowed, expected):
    space.seed(0)
    actions = [random_play.random_action(space, np.array(allowed, bool)) for _ in range(40)]
    assert all(action in space for action in actions)
    assert {tuple(np.ravel(action).tolist()) for action in actions} == expected


def test_random_play_repeats_with_its_seed():
    first, again, other = (
        list(random_play.random_scores(EnvConfig(id="Catch"), 8, seed)) for seed in (0, 0, 1)
    )
    assert first == again != other


def test_smoothing_averages_over_a_share_of_the_budget():
    values = {10_000: 0, 20_000: 6, 30_000: 12, 40_000: float("nan"), 50_000: 3}
    run("own:A-v0", 1, lines=[{"steps": steps, "loss/rl": x} for steps, x in values.items()])
    [group] = read(charted=["loss/*"]).groups
    assert curves.training_curve(group, "loss/rl", 0).scores.tolist() == [[0, 6, 12, 3]]
    assert curves.training_curve(group, "loss/rl", 0.25).scores.tolist() == [[0, 3, 6, 7.5]]


def test_pretraining_is_drawn_against_its_updates():
    lines = [{"steps": 9, "pretraining/updates": n, "pretraining/loss": 1 / n} for n in (2, 4)]
    run("own:A-v0", 1, lines=lines)
    found = read(charted=["pretraining/loss"])
    [metric] = metrics.chosen(["pretraining/loss"], found.logged)
    [trace] = curves.traces(found.sections[0], metric, curves.SMOOTH)
    assert (trace.curve.steps.tolist(), trace.curve.scores.tolist()) == ([2, 4], [[0.5, 0.25]])


def test_a_metric_and_a_number_in_info_come_as_csv_png_and_table(cli):
    for seed, rate in enumerate((0.25, 0.75)):
        lines = [{"steps": 500, "loss/rl": seed + 1, "train/info/is_success": rate / 5}]
        run("own:A-v0", 1, seed=seed, name="=Ours", lines=lines, info={"is_success": rate})
    assert cli("report", "runs", "--metric", "loss/rl", "--size", "4x2").returncode == 0

    def points(name):
        rows = csv.DictReader(Path(f"report/other-100000-{name}.csv").read_text().splitlines())
        return [
            (x["Method"], x["Phase"], *map(float, (x["Steps"], x["Mean"], x["Seed 1"])))
            for x in rows
        ]

    assert points("metric-loss-rl") == [("'=Ours", "training", 500, 1.5, 2)]
    assert points("metric-info-is-success") == [
        ("'=Ours", "training", 500, 0.1, 0.15),
        ("'=Ours", "evaluation", 100_000, 0.5, 0.75),
    ]
    assert (
        "| A-v0 | 0.5 ± 0.354 (2) |" in Path("report/other-100000-info-is-success.md").read_text()
    )
    with Image.open("report/other-100000-curves.png") as picture:
        assert picture.size == (1200, 600)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--metric loss/lr", "the nearest is loss/rl"),
        ("--smooth 10", "from 0 to 1"),
        ("--size 800x600", "in inches"),
        ("--references nowhere.csv", "Cannot read"),
    ],
)
def test_bad_options_are_refused(cli, flags, cause):
    run("own:A-v0", 1, lines=[{"steps": 1, "loss/rl": 1}])
    done = cli("report", "runs", *flags.split())
    assert (done.returncode, cause in done.stderr, Path("report").exists()) == (2, True, False)


def test_names_that_look_alike_get_files_of_their_own():
    stems = file_stems(["loss/a", "loss_A", "../..", "q_value"])
    assert (len({*stems.values()}), stems["q_value"]) == (4, "q-value")
    assert all(stem.replace("-", "").isalnum() for stem in stems.values())


def test_the_legend_is_one_low_row_with_a_key():
    for settings in ({}, SPR):
        for env in ("own:A-v0", "own:B-v0"):
            run(env, 1, settings=settings, lines=[{"steps": 500, "train/score": 1}])
    with drawing.style(), drawing.print_style():
        figure = charts.curve_chart(read().sections[0], metrics.SCORE, "curves", Look()).figure
        [legend] = figure.legends
        box = legend.get_window_extent()
    assert [x.get_text() for x in legend.texts] == ["der", "der + spr", "training", "evaluation"]
    assert (box.height < 0.1 * figure.bbox.height, box.width < figure.bbox.width) == (True, True)


def test_a_table_with_many_published_methods_is_turned_to_fit_a_column():
    for game in ("KungFuMaster", "MsPacman"):
        invent(f"runs/{game}", "der", game, 0, 1000)
    text = latex.table(tables.score_table(read().sections[0]))
    assert r"\begin{table}" in text
    assert r"Method & KungFuMaster & MsPacman \\" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_float_of_a_loss_and_its_control_compiles_into_one_column():
    for env in ("own:MiniGrid-Empty-8x8-v0", "own:MinAtar/Breakout-v1"):
        for seed in range(3):
            lines = [{"steps": 500 * n, "train/score": n + seed} for n in (1, 200)]
            run(env, -1234.5 * seed, seed=seed, lines=lines, name="Control")
            run(env, 567.8 * seed, seed=seed, lines=lines, name="λ_1 & 5% [ours]", settings=SPR)
    scores = {"random": -2000, "reference": 2000}
    references = {"MiniGrid-Empty-8x8-v0": scores, "MinAtar/Breakout-v1": scores}
    rl_cluster.report("runs", references=references, quiet=True)
    floats = sorted(Path("report").glob("*other-*.tex"))
    assert len(floats) == 6
    assert [file.name for file in floats if "*}" in file.read_text()] == []
    body = "".join(rf"\input{{{file.as_posix()}}}" for file in floats)
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,adjustbox}\begin{document}"
    Path("paper.tex").write_text(rf"{start}Text.{body}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert (done.returncode, "Overfull" in done.stdout) == (0, False), done.stdout
