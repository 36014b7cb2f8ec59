"""The manual against the code and the runs that it describes."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from rl_cluster.cli import app
from rl_repr.recipes.library import presets, recipes
from rl_repr.recipes.resolution import resolve
from rl_repr.recipes.schema import Schema
from rl_repr.runs.summary import Summary

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def read(path):
    return path.read_text(encoding="utf-8")


def code_blocks(page, *languages):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", read(page), re.M | re.S)
    return [text for language, text in blocks if language in languages]


def prose(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.M | re.S)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("name", ["settings.md", "command-line.md", "python-api.md"])
def test_the_generated_reference_is_current(name):
    page = runpy.run_path(ROOT / "scripts/write_reference.py")["page"]
    assert read(DOCS / "reference" / name) == page(name), "Run scripts/write_reference.py."


def test_the_settings_reference_shows_limits_and_schedules_and_omits_what_is_refused():
    page = read(DOCS / "reference/settings.md")
    assert "| `agent.n_step` | whole number ≥ 1 and ≤ 10,000, or a schedule | `10` |" in page
    assert "| `objectives.spr.weight` | number ≥ 0 | `5` |" in page
    assert "objectives.spr.type" not in page  # a built-in objective's name takes no class


def test_the_recipe_reference_has_a_row_for_each_recipe_and_preset():
    rows = re.findall(r"^\| `([\w-]+)`", read(DOCS / "reference/recipes.md"), re.M)
    assert sorted(rows) == sorted([*recipes(), *presets()])


def test_the_reference_describes_every_entry_of_the_summary():
    page = read(DOCS / "reference/run-directory.md")
    table = page[page.index("## The summary") : page.index("## The score")]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == Summary.model_fields.keys()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_its_heading_on_github(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_source_names_only_pages_that_exist():
    folders = ["rl_repr", "actors", "replay", "learner", "cluster", "deploy", "scripts", "examples"]
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    named = {
        (name_of(file), page)
        for file in files
        if file.is_file() and file.suffix in ("", ".py", ".yaml", ".yml")
        for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(errors="replace"))
    }
    assert named
    assert [(file, page) for file, page in named if not (ROOT / page).exists()] == []


def test_the_commands_in_the_manual_use_only_flags_that_exist():
    commands = typer.main.get_command(app).commands
    shell = "\n".join(block for page in PAGES for block in code_blocks(page, "sh"))
    lines = re.findall(r"^ *rl-repr (.*)", shell.replace("\\\n", ""), re.M)
    assert lines
    for line in lines:
        verb, *words = shlex.split(line, comments=True)
        flags = {flag for parameter in commands[verb].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags, line


def test_the_manual_names_only_settings_that_exist():
    sections = "agent|augmentation|checkpoint|encoder|env|eval|learner|replay|tempal"
    text = "\n".join(prose(page) for page in PAGES if page.name != "python-api.md")
    named = set(re.findall(rf"`((?:{sections})\.\w+)[`=]", text))
    of_other_things = {"encoder.latent_shape", "encoder.preprocess", "learner.safetensors"}
    named = {key for key in named - of_other_things if not key.endswith(".py")}
    assert named
    assert named - Schema({}).fields.keys() == set()


@pytest.mark.parametrize(("guide", "recipe"), [("train.md", "psrl"), ("schedules.md", "der")])
def test_the_guides_recipe_files_are_valid(guide, recipe):
    [text] = code_blocks(DOCS / "how-to" / guide, "yaml")
    Path("mine.yaml").write_text(text)
    assert resolve("mine.yaml").recipe == recipe


@pytest.mark.parametrize(
    ("guide", "examples"),
    [
        ("add-an-objective.md", ["inverse_dynamics.py", "hover.yaml"]),
        ("add-an-encoder.md", ["residual_encoder.py", "hover.yaml"]),
        ("add-an-environment.md", ["hover.py"]),
        ("add-an-agent.md", ["dqn.py", "dqn.yaml"]),
    ],
)
def test_each_guide_quotes_its_examples_as_they_are(guide, examples):
    sources = "".join(read(ROOT / "examples" / name) for name in examples)
    quoted = code_blocks(DOCS / "how-to" / guide, "python", "yaml")
    assert quoted
    assert [block for block in quoted if block not in sources] == []


@pytest.mark.slow
def test_the_site_builds_without_warnings_and_loads_nothing_from_other_hosts(tmp_path):
    build = [
        "mkdocs",
        "build",
        "--config-file",
        ROOT / "mkdocs.yml",
        "--site-dir",
        tmp_path / "site",
    ]
    subprocess.run([sys.executable, "-m", *build], check=True)
    html = "".join(map(read, tmp_path.rglob("*.html")))
    loaded = re.findall(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="([^"]*)"', html)
    loaded += re.findall(r"""url\(["']?([^)]*)""", "".join(map(read, tmp_path.rglob("*.css"))))
    assert loaded
    assert [url for url in loaded if url.startswith(("http:", "https:", "//"))] == []


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("results/*/summary.json")), ids=lambda file: file.parent.name
)
def test_each_kept_run_has_its_row(file):
    summary, page = json.loads(file.read_bytes()), read(DOCS / "explanation/results.md")
    [row] = re.findall(rf"^\| `{file.parent.name}` \| (.*) \|$", page, re.MULTILINE)
    command, score, *_, machine, hours = row.split("|")
    assert f"{summary['recipe']} --env {summary['env']}" in command
    precision = summary["placement"]["roles"]["learner"]["precision"]
    assert machine.strip() == f"{summary['cpu']}, {precision}"
    assert float(hours) == summary["hours"]
    if summary["status"] == "finished":
        shown = float(score.split()[0].replace(",", ""))
        assert shown == pytest.approx(summary["score"]["mean"], rel=0.005)
    else:
        assert f"stopped at {summary['steps']:,}" in command
