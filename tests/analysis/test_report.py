"""`report`: what is pooled, what stands beside it, and what its files hold."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import rl_cluster
from invented_runs import invent
from rl_repr.analysis import published
from rl_repr.analysis.report import Report, curves, formats, latex, tables
from rl_repr.digits import score_text
from rl_repr.runs import stored_settings
from stored_runs import HERE

HOSTILE = "=1+1 <script>x</script> | *a* `b` $c$ 5% \\input{d} _e_ & [f](g)\n#h"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def read(root="runs"):
    return Report(sorted(file.parent for file in Path(root).rglob("summary.json")))


def rows(table):
    """A table through its CSV, by the first cell of each row."""
    found = csv.DictReader(formats.spreadsheet(table).splitlines())
    return {next(iter(row.values())): row for row in found}


def test_real_runs_give_one_page_that_needs_nothing_else(train, cli):
    runs = [train(seed=seed, steps=210, out=f"runs/{seed}") for seed in (0, 1)]
    done = cli("report", "runs", "runs/0", "--json")
    [group] = json.loads(done.stdout)["groups"]
    assert (group["recipe"], group["env"], group["runs"]) == ("der", "Catch", 2)
    assert group["mean"] == pytest.approx(sum(run.summary["score"]["mean"] for run in runs) / 2)
    page = Page(Path("report/report.html").read_text())
    assert "img" in page.tags
    assert all(link.startswith(("data:", "#")) for link in page.links)
    written = {file.name for file in Path("report").iterdir()}
    assert {f"other-210-scores.{kind}" for kind in ("md", "tex", "csv")} < written


def test_only_finished_seeds_of_one_experiment_are_pooled():
    invent("runs/a", "der", "Pong", 0, 1)
    invent("runs/b", "der", "Pong", 1, 3, settings={"log_every": 7, "learner.compile": True})
    invent("runs/rate", "der", "Pong", 2, 10, settings={"agent.learning_rate": 1e-3})
    invent("runs/short", "der", "Pong", 3, 20, settings={"steps": 5000})
    invent("runs/cpu", "der", "Pong", 4, 30, preset="cpu")
    invent("runs/longer-beta", "der", "Pong", 4, 40, settings={"replay.beta_steps": 12_000})
    invent("runs/stopped", "der", "Pong", 5, 99, status="stopped", steps=40)
    invent("runs/extended", "der", "Pong", 6, 99, steps=50_000)
    invent("runs/nan", "der", "Pong", 7, float("nan"))
    (invent("runs/torn", "der", "Pong", 8, 99) / "summary.json").write_text('{"sta')
    (invent("runs/bare", "der", "Pong", 9, 99) / "config.yaml").unlink()
    shutil.copytree("runs/a", "runs/copy")

    found = read().as_json()
    pooled = sorted((group["mean"], group["runs"]) for group in found["groups"])
    assert pooled == [(2, 2), (10, 1), (20, 1), (30, 1), (40, 1)]
    reasons = {Path(one["directory"]).name: one["reason"] for one in found["set_apart"]}
    causes = {"stopped": "at step 40 of", "extended": "Unfinished", "nan": "score.mean"}
    causes |= {"torn": "not JSON", "bare": "config.yaml", "copy": "seed of runs/a"}
    assert reasons.keys() == causes.keys()
    assert all(cause in reasons[name] for name, cause in causes.items())


def test_runs_of_two_versions_of_a_recipe_stay_apart():
    invent("runs/new", "der", "Pong", 0, 1)
    invent("runs/old", "der", "Pong", 1, 3, settings={"agent.n_step": 3}, departures={})
    invent("runs/older", "der", "Qbert", 1, 5, settings={"agent.n_step": 3}, departures={})
    [section] = read().sections
    assert section.scores == {
        "der": {"Pong": [1]},
        "der, n_step=3": {"Pong": [3], "Qbert": [5]},
    }


def test_a_run_that_lacks_a_later_setting_stays_apart():
    invent("runs/new", "der", "Pong", 0, 1)
    settings = invent("runs/old", "der", "Pong", 1, 3) / "config.yaml"
    settings.write_text(settings.read_text().replace("  double_q: true\n", ""))
    assert read().sections[0].scores == {
        "der, double_q=true": {"Pong": [1]},
        "der, double_q=(absent)": {"Pong": [3]},
    }


def test_a_schedule_pinned_to_the_budget_is_no_other_experiment():
    invent("runs/plain", "der", "Pong", 0, 5)
    invent("runs/pinned", "der", "Pong", 1, 7, settings={"replay.beta_steps": 100_000})
    invent("runs/alone", "der", "Qbert", 0, 9, settings={"replay.beta_steps": 100_000})
    assert read().sections[0].scores == {"der": {"Pong": [5, 7], "Qbert": [9]}}


def test_a_label_names_what_its_runs_change_in_their_preset():
    invent(
        "runs/control",
        "psrl",
        "Pong",
        0,
        1,
        preset="cpu",
        settings={"objectives.psrl.terms": "none"},
    )
    invent("runs/stock", "drq", "Pong", 0, 2, preset="cpu")
    invent("runs/papers", "drq", "Pong", 0, 3, preset="cpu", settings={"agent.learning_rate": 1e-4})
    assert {k: x["Pong"] for one in read().sections for k, x in one.scores.items()} == {
        "psrl, terms=none": [1],
        "drq": [2],
        "drq, learning_rate=0.0001": [3],
    }


def test_runs_with_the_papers_scores_give_the_papers_aggregates():
    for game, figure in published.atari100k()["PSRL"].items():
        invent(f"runs/{game}", "psrl", game, 0, figure.mean)
    [section] = read().sections
    table = tables.aggregate_table(section, next(tables.comparisons(section)))
    texts = {row[0]: row[1:] for row in table.texts()}
    assert texts["psrl"][:3] == ["26", "0.610", "0.344"]
    assert texts["SPR (published)"] == ["", "0.703", "0.415", ""]
    assert "SimPLe (published, model-based)" in texts
    assert "sanity check" in " ".join(table.notes)


def test_an_aggregate_takes_the_same_games_of_every_method():
    invent("runs/a", "der", "Pong", 0, 14.6)  # the human score
    invent("runs/b", "der", "Freeway", 0, 0)  # the random one
    invent("runs/c", "drq", "Pong", 0, -20.7)
    invent("runs/d", "drq", "Freeway", 0, 29.6, settings={"agent.n_step": 1})
    [section] = read().sections
    found = {tuple(one.envs): one for one in tables.comparisons(section)}
    means = {
        envs: {label: x["mean"].value for label, x in one.estimates.items()}
        for envs, one in found.items()
    }
    assert means == {
        ("Freeway", "Pong"): {"der": 0.5},
        ("Pong",): {"der": 1, "drq": 0},
        ("Freeway",): {"der": 0, "drq, n_step=1": 1},
    }
    assert found["Pong",].published["DER (published)"]["mean"].value == pytest.approx(1.4 / 35.3)


def test_published_scores_of_another_budget_say_so():
    invent("runs/a", "der", "MsPacman", 0, 500, settings={"steps": 12_000})
    row = rows(tables.score_table(read().sections[0]))["MsPacman"]
    assert (row["der"], row["DER (published, 100,000 steps)"]) == ("500.0", "1204.1")


def test_dmcontrol_is_tabulated_by_frames():
    for task, repeat in (("cartpole-swingup", 8), ("walker-walk", 2)):
        for seed, early in enumerate((100, 300)):
            lines = [{"steps": 100_000 // repeat, "frames": 100_000, "eval/mean": early}]
            invent(f"runs/{task}{seed}", "drq", task, seed, 800, lines=lines)
    invent("runs/short", "drq", "walker-walk", 0, 50, frames=100_000)
    early, late = (rows(tables.score_table(one))["walker-walk"] for one in read().sections)
    on_the_way = "drq, on the way to 500,000"
    assert (early[on_the_way], early["drq"], late["drq"]) == ("200.0", "50.0", "800.0")
    assert float(early[f"{on_the_way} std"]) == pytest.approx(100 * 2**0.5)
    assert float(late["PlaNet (published, model-based)"]) == 351
    assert float(early["PlaNet (published, model-based)"]) == 224


def test_a_run_extended_past_a_published_budget_counts_there_once():
    short = invent("short", "drq", "walker-walk", 0, 50, frames=100_000)
    finish = json.loads((short / "summary.json").read_text())
    finish |= {"settings": stored_settings.read(short)}
    lines = [{"steps": 50_000, "frames": 100_000, "eval/mean": 50}]
    invent("runs/a", "drq", "walker-walk", 0, 800, lines=lines, earlier_finishes=[finish])
    assert [one.scores for one in read().sections] == [
        {"drq": {"walker-walk": [score]}} for score in (50, 800)
    ]


def test_an_augmentation_is_one_column_whichever_the_paper_chose_for_a_task():
    tasks = ("cartpole-swingup", "finger-spin", "walker-walk")  # none, translate and crop
    for task in tasks:
        for score, name in enumerate(("none", "translate", "crop")):
            invent(f"runs/{task}-{name}", "psrl", task, 0, score, settings={"augmentation": name})
    [section] = read().sections
    assert {label: [one[task][0] for task in tasks] for label, one in section.scores.items()} == {
        "psrl": [0, 1, 2],
        "psrl, augmentation=none": [0, 0, 0],
        "psrl, translate=4": [1, 1, 1],
        "psrl, crop=16": [2, 2, 2],
    }
    [ablation] = tables.ablation_tables(section)
    assert "crop (published)" in ablation.header
    [chances] = tables.improvement_chances(section)
    against = {row[1]: row[2:] for row in chances.texts() if row[0] == "psrl"}
    assert against["psrl, crop=16"] == ["2", "0.000"]  # walker's runs are both


@pytest.mark.slow
def test_tempal_is_compared_with_the_ppo_that_matches_it():
    for game, (instant, tempal) in {"Frostbite": (293.8, 848.2), "Venture": (0, 35)}.items():
        invent(f"runs/ppo-{game}", "ppo", game, 0, instant)
        invent(f"runs/tempal-{game}", "tempal", game, 0, tempal)
    invent("runs/other", "ppo", "Frostbite", 0, 999, settings={"agent.epochs": 9})
    rl_cluster.report("runs", quiet=True)
    table = Path("report/atari-ppo-10000000-relative.md").read_text()
    assert "| Game | tempal over ppo | TempAl (published) |" in table
    assert "| Frostbite | +253% | +253% |" in table
    assert "| Venture | +100% | +100% |" in table


def test_a_curve_weighs_games_and_never_loses_a_seed():
    def games(steps, score, count):
        return {"steps": steps, "train/score": score, "train/games": count}

    first = [games(1000, 0, 3), games(2000, 8, 1), games(6000, 6, 1), games(9000, 50, 1)]
    invent("runs/a", "der", "Pong", 0, 1, lines=[*first, {"steps": 5000, "eval/mean": 7}])
    invent("runs/b", "der", "Pong", 1, 3, lines=[games(4000, 10, 1), games(6000, 30, 1)])
    [group] = read().groups
    training, evaluated = curves.training_curve(group), curves.evaluations(group)
    assert (training.steps.tolist(), training.scores.tolist()) == ([4000, 6000], [[4, 6], [10, 20]])
    assert (evaluated.steps.tolist(), evaluated.scores.tolist()) == ([100_000], [[1], [3]])


def test_a_run_resumed_on_another_kind_of_cpu_shows_both_precisions(train, monkeypatch):
    monkeypatch.setattr("rl_repr.compute.hardware.has_bf16", lambda device: False)
    run = train(steps=204, out="runs/moved", settings={"precision": "auto"})
    monkeypatch.setattr("rl_repr.compute.hardware.has_bf16", lambda device: True)
    for steps in (206, 208):
        rl_cluster.resume(run.directory, steps=steps, precision="auto", **HERE)

    table = tables.run_table(read().groups)

    assert [row[-2:] for row in table.texts()[1:]] == [
        ["cpu fp32", "0"],
        ["cpu fp32, cpu bf16", "1"],
        ["cpu fp32, cpu bf16", "2"],
    ]


def test_a_run_is_placed_among_the_published_runs_of_its_method_and_game(cli):
    theirs = sorted(published.atari100k_runs("DER")["MsPacman"])
    assert sum(theirs) / 100 == pytest.approx(1187.43, abs=0.01)
    invent("runs/between", "der", "MsPacman", 0, (theirs[29] + theirs[30]) / 2)
    invent("runs/tied", "der", "MsPacman", 1, theirs[-1])
    invent("runs/changed", "der", "MsPacman", 0, 0, settings={"agent.n_step": 1})
    invent("runs/psrl", "psrl", "MsPacman", 0, 10**5)
    invent("runs/short", "der", "MsPacman", 0, 900, settings={"steps": 12_000})
    invent("runs/sticky", "der", "MsPacman", 0, 900, settings={"env.sticky_actions": 0.25})
    invent("runs/other-game", "der", "Tennis", 0, 0)
    invent("runs/ppo", "ppo", "MsPacman", 0, 900)

    found = {Path(one["directory"]).name: one for one in read().as_json()["standings"]}

    assert {name: (x["among"], x["rank"], x["percentile"]) for name, x in found.items()} == {
        "between": ("DER", 71, 30),
        "tied": ("DER", 1, 99.5),
        "changed": ("DER", 101, 0),
        "psrl": ("SPR", 1, 100),
        "short": ("DER", None, None),
        "sticky": ("DER", None, None),
    }
    causes = {"changed": "departs", "psrl": "mean is 1,597.3", "short": "12,000 steps"}
    for name, cause in (causes | {"sticky": "env.sticky_actions=0.25"}).items():
        assert cause in " ".join(found[name]["notes"])
    assert found["tied"]["notes"] == []
    assert found["short"]["spread"]["median"] == pytest.approx((theirs[49] + theirs[50]) / 2)

    assert "percentile 30 of 100 published DER runs" in cli("report", "runs/between").stdout
    assert "| 30 | 100 of DER |" in Path("report/atari-100000-standing.md").read_text()
    assert "100 of DER" in Page(Path("report/report.html").read_text()).texts


@pytest.mark.parametrize("scores", [(0.05, 0.15), (5e-11, 15e-11), (1000.01, 1000.04)])
def test_different_means_print_differently_in_every_table(scores):
    for recipe, score in zip(("drq", "rad"), scores, strict=True):
        invent(f"runs/{recipe}", recipe, "cartpole-swingup", 0, score)
    [section], groups = read().sections, read().groups
    aggregates = tables.aggregate_table(section, next(tables.comparisons(section)))
    pairs = [
        tables.score_table(section).texts()[1][1:3],
        [row[2] for row in aggregates.texts()[1:3]],
        [row[5] for row in tables.run_table(groups).texts()[1:]],
    ]
    for pair, scale in zip(pairs, (1, 1000, 1), strict=True):
        shown = [text.split()[0].replace(",", "").replace("−", "-") for text in pair]
        assert [scale * float(text) for text in shown] == pytest.approx(scores, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.05,), "0.05"),
        ((-0.15349, 0.2), "-0.153 ± 0.2"),
        ((1204.14, 80.26), "1,204.1 ± 80.3"),
        ((100.0123, 0.0021), "100.0123 ± 0.0021"),
        ((5, 1e-16), "5.0 ± 0.0"),
        ((-1e-17, 0.5), "0.0 ± 0.5"),
        ((float("nan"),), "nan"),
    ],
)
def test_the_terminal_shows_a_scores_significant_digits(numbers, text):
    assert score_text(*numbers) == text


def test_a_users_text_stays_text():
    name = HOSTILE.replace("/", "")
    invent(name, "der", "Catch", 0, -1.5, preset="cpu").joinpath("summary.json").write_text(
        Path(name, "summary.json").read_text().replace('"Catch"', json.dumps(f"{HOSTILE}$^:Id"))
    )
    rl_cluster.report(name, quiet=True)
    shown = name.replace("\n", "\\n")

    page = Page(Path("report/report.html").read_text())
    assert (shown in page.texts, "script" in page.tags) == (True, False)
    markdown = Page(
        MarkdownIt("js-default", {"html": True}).render(Path("report/runs.md").read_text())
    )
    assert (shown in markdown.texts, markdown.tags.count("td")) == (True, 9)
    [row] = csv.DictReader(Path("report/runs.csv").read_text().splitlines())
    assert (row["Directory"], row["Score"]) == (f"'{shown}", "-1.5")
    assert (
        r"\textbar{} {*}a{*} {`}b{`} \$c\$ 5\% \textbackslash{}input\{d\} \_e\_ \& {[}f{]}(g)"
        in Path("report/runs.tex").read_text().replace("\\\\", " ")  # A long cell is wrapped.
    )


def test_a_long_table_is_a_float_for_each_page():
    table = formats.Table("long", "Long", ["Name"], [[f"run{row}"] for row in range(121)])
    text = latex.table(table)
    pages = text.split(r"\clearpage")
    assert [(page.count("Name"), page.count("run")) for page in pages] == [(1, 60), (1, 60), (1, 1)]
    assert (text.count(r"\begin{table}"), text.count(r"\label")) == (3, 1)


def test_a_long_title_is_stacked_in_latex():
    table = formats.Table("wide", "Wide", ["Game", "SimPLe (published, 5%)"], [["Pong", None]])
    assert r"SimPLe\\(published,\\5\%)\end{tabular} \\" in latex.table(table)


def test_a_new_report_replaces_the_old_one_and_nothing_else(cli):
    invent("first/a", "der", "Catch", 0, 1, settings={"steps": 2000})
    invent("second/a", "der", "Catch", 0, 1, settings={"steps": 3000})
    Path("mine").mkdir()
    Path("mine/runs.csv").write_text("my own")
    done = cli("report", "first", "--out", "mine")
    assert (done.returncode, "runs.csv exists" in done.stderr) == (2, True)
    assert [file.read_text() for file in Path("mine").iterdir()] == ["my own"]

    Path("mine/runs.csv").rename("mine/notes.csv")
    for runs in ("first", "second"):
        assert cli("report", runs, "--out", "mine").returncode == 0
    names = " ".join(file.name for file in Path("mine").iterdir())
    assert ("notes.csv" in names, "3000" in names, "2000" in names) == (True, True, False)


def test_unfinished_runs_alone_give_a_report_that_says_so(cli):
    path = invent("runs/a", "der", "Pong", 0, 1, status="running", steps=7)
    done = cli("report", path, "--json")
    assert (json.loads(done.stdout)["groups"], "set apart" in done.stderr) == ([], True)


@pytest.mark.parametrize(
    ("directory", "cause"), [("nowhere", "not a directory"), (".", "holds no run"), ("", "Name a")]
)
def test_a_place_without_runs_is_refused(cli, directory, cause):
    done = cli("report", directory)
    assert (done.returncode, cause in done.stderr, Path("report").exists()) == (2, True, False)


def test_bbf_is_compared_with_every_published_run():
    theirs = published.atari100k_runs("BBF-RR8")["Pong"]
    for seed, score in enumerate([min(theirs) - 1, *[max(theirs) + 1] * 3]):
        invent(f"runs/{seed}", "bbf", "Pong", seed, score, settings={"agent.updates_per_step": 8})
    invent("runs/sticky", "bbf", "Pong", 0, 21, settings={"env.sticky_actions": 0.25})
    report = read()
    found = {one.name: one for one in report._items(*report.sections) if hasattr(one, "rows")}

    assert rows(found["atari-100000-scores"])["Pong"]["BBF (published)"] == "16.7"
    assert [one["among"] for one in report.as_json()["standings"]].count("BBF-RR8") == 4
    beside = {row[0]: row for row in found["atari-100000-aggregates-published"].rows}
    assert len(beside) == 1 + 9  # sticky actions are another benchmark
    _, runs, mean, *_ = beside["BBF-RR8 (published runs)"]
    random, human = published.random_and_human()["Pong"]
    assert runs.value == len(theirs)
    assert mean.value == pytest.approx((sum(theirs) / len(theirs) - random) / (human - random))
    assert mean.low < mean.value < mean.high
    chances = {row[1]: row[2] for row in found["atari-100000-probability-published"].rows}
    assert chances["BBF-RR8 (published runs)"].value == 0.75


def test_drqv2_is_compared_with_its_published_curves():
    lines = [{"steps": x // 2, "frames": x, "eval/mean": 7} for x in (100_000, 500_000, 1_000_000)]
    invent("runs/a", "drqv2", "finger-spin", 0, 9, lines=lines)
    invent("runs/b", "drqv2", "cheetah-run", 0, 9, lines=lines)  # its budget is longer
    sections = read().sections[:3]
    assert {label: [*one] for label, one in sections[0].scores.items()} == {
        "drqv2, on the way to 1,100,000 or more": ["cheetah-run", "finger-spin"]
    }
    found = [rows(tables.score_table(one))["finger-spin"] for one in sections]
    assert [one["DrQ-v2 (published)"] for one in found] == ["325.2", "788.6", "860.3"]
