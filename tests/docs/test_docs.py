"""The manual against the code and the runs that it describes."""

import json
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_settings_reference_is_current():
    reference = runpy.run_path(ROOT / "scripts/settings_reference.py")["reference"]
    assert (ROOT / "docs/settings.md").read_text() == reference() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("results/*/summary.json")), ids=lambda file: file.parent.name
)
def test_each_kept_run_has_its_row(file):
    summary = json.loads(file.read_bytes())
    page = (ROOT / "docs/explanation/results.md").read_text()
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
