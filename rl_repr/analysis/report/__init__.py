"""Builds a report's tables, charts and page from run directories."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from rl_repr.analysis import drawing
from rl_repr.analysis.report import charts, formats, labels, latex, metrics, probe_tables, tables
from rl_repr.analysis.report.charts import Chart
from rl_repr.analysis.report.formats import Table
from rl_repr.analysis.report.groups import group_runs, methods_of
from rl_repr.analysis.report.look import Look
from rl_repr.analysis.report.published_runs import published_run_tables
from rl_repr.analysis.report.references import Reference
from rl_repr.analysis.report.runs import read_runs
from rl_repr.analysis.report.scales import Player, references_by_task
from rl_repr.analysis.report.sections import Section, sections_of
from rl_repr.analysis.report.standings import standing_table, standings
from rl_repr.analysis.report.versions import versions
from rl_repr.remote import Place

PAGE, INDEX = "report.html", "report.json"

_FORMATS = {"md": formats.markdown, "tex": latex.table, "csv": formats.spreadsheet}


class Report:
    """A report on some runs. It reads them at once, and draws only when `files` is called.

    Args:
        charted: Names or patterns of the metrics to chart besides the score.
        references: Reference scores, by the user's name for the task.
        play: Measures random play on the user's tasks that have no random score.
    """

    def __init__(
        self,
        directories: Iterable[Place],
        *,
        charted: Sequence[str] = (),
        references: Mapping[str, Reference] | None = None,
        play: Player | None = None,
        look: Look | None = None,
    ) -> None:
        runs, unusable = read_runs(directories, lambda name: metrics.is_wanted(name, charted))
        self.groups, repeats = group_runs([run for run in runs if not run.summary.dataset])
        self._pretrained, more = group_runs([run for run in runs if run.summary.dataset])
        self.set_apart = sorted(unusable + repeats + more)
        counted = [run for group in (*self.groups, *self._pretrained) for run in group.runs]
        self.versions = versions(counted)
        self.logged = {name for run in counted for name in run.logged}
        self.logged |= {f"eval/info/{name}" for run in counted for name in run.info}
        self._metrics, self._look = metrics.chosen(charted, self.logged), look or Look()
        self.references, self.warnings = references_by_task(self.groups, references or {}, play)
        self.sections = sections_of(methods_of(self.groups), self.references)
        for section in self.sections:
            self.warnings += [
                *labels.tuning_notes(section.methods),
                *tables.unscaled_notes(section),
            ]
        self._pretraining = sections_of(methods_of(self._pretrained), {})
        self._probed = probe_tables.gather([*self.sections, *self._pretraining])
        if unprobed := [x for group in self._pretrained for x in group.runs if not x.probes]:
            self.warnings.append(
                f"{len(unprobed):,} pretrained run(s), such as {unprobed[0].directory}, have no "
                "probe of their final weights. `rl-repr probe` makes those."
            )
        self._standings = {one.name: standings(one) for one in self.sections}
        self._comparisons = {one.name: list(tables.comparisons(one)) for one in self.sections}

    @property
    def overview(self) -> str:
        groups = [*self.groups, *self._pretrained]
        return (
            f"{sum(len(group.runs) for group in groups):,} finished run(s) in "
            f"{len(groups):,} group(s) of like settings; {len(self.set_apart):,} set apart."
        )

    def as_json(self) -> dict[str, Any]:
        aggregates = [
            {"section": section.title, "method": label, "envs": comparison.envs}
            | {name: estimate._asdict() for name, estimate in estimates.items()}
            for section in self.sections
            for comparison in self._comparisons[section.name]
            for label, estimates in comparison.estimates.items()
        ]
        return {
            "groups": [group.as_json() for group in self.groups],
            "aggregates": aggregates,
            "probes": list(probe_tables.as_json(self._probed)),
            "standings": [one.as_json() for found in self._standings.values() for one in found],
            "versions": [one._asdict() for one in self.versions],
            "set_apart": [one._asdict() for one in self.set_apart],
            "references": {task: one._asdict() for task, one in self.references.items()},
            "metrics": sorted(self.logged),
            "warnings": self.warnings,
        }

    def files(self) -> dict[str, bytes]:
        """Return the contents of every file, by name. `INDEX` lists them all."""
        files, pictures = {}, {}
        with drawing.style(), drawing.print_style():
            parts = self._parts()
            for item in (item for items in parts.values() for item in items):
                if isinstance(item, Table):
                    for suffix, spell in _FORMATS.items():
                        files[f"{item.name}.{suffix}"] = spell(item).encode()
                else:
                    files |= _files_of(item)
                    svg = drawing.rendered(item.figure, "svg")
                    pictures[item.name] = base64.b64encode(svg).decode()
        source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        template = jinja2.Template(source, autoescape=True, trim_blocks=True)
        page = template.render(overview=self.overview, parts=parts, pictures=pictures)
        index = self.as_json() | {"files": [INDEX, PAGE, *files]}
        return {INDEX: json.dumps(index, indent=2).encode(), PAGE: page.encode(), **files}

    def _parts(self) -> dict[str, list[Table | Chart]]:
        parts: dict[str, list[Table | Chart]] = {}
        if self.set_apart:  # These come first, so that no reader overlooks them.
            parts["Set apart"] = [tables.set_apart_table(self.set_apart)]
        if self.versions:
            parts["Versions of the code"] = [tables.version_table(self.versions)]
        parts |= {section.title: list(self._items(section)) for section in self.sections}
        if self._probed:
            parts["Probes"] = list(probe_tables.tables(self._probed))
        for section in self._pretraining if self._metrics else ():
            parts[section.title] = list(self._curves(section, self._metrics))
        if self.references:
            parts["Reference scores"] = [tables.reference_table(self.references)]
        if sections := [*self.sections, *self._pretraining]:
            parts["Methods"] = [tables.method_table(sections)]
        if self.groups:
            parts["Runs"] = [tables.run_table(self.groups)]
        return parts

    def _items(self, section: Section) -> Iterator[Table | Chart]:
        yield tables.score_table(section)
        yield from tables.info_tables(section)
        if found := self._standings[section.name]:
            yield standing_table(section, found)
        yield from tables.ablation_tables(section)
        for comparison in self._comparisons[section.name]:
            yield tables.aggregate_table(section, comparison)
            yield charts.interval_chart(section, comparison, self._look)
            if any(len(one) > 1 or len(*one.values()) > 1 for one in comparison.scores.values()):
                yield charts.profile_chart(section, comparison, self._look)
            yield from published_run_tables(section, comparison)
        yield from tables.improvement_chances(section)
        if gains := tables.relative_improvements(section):
            yield tables.relative_improvement_table(section, gains)
            yield charts.improvement_chart(section, gains, self._look)
        yield from self._curves(section, [metrics.SCORE, *self._metrics])

    def _curves(self, section: Section, charted: Sequence[metrics.Metric]) -> Iterator[Chart]:
        stems = formats.file_stems(metric.title for metric in self._metrics)
        for metric in charted:
            kind = "curves" if metric is metrics.SCORE else f"metric-{stems[metric.title]}"
            if chart := charts.curve_chart(section, metric, f"{section.name}-{kind}", self._look):
                yield chart


def _files_of(chart: Chart) -> dict[str, bytes]:
    name, figure = chart.name, chart.figure
    files = {f"{name}.{kind}": drawing.rendered(figure, kind) for kind in ("pdf", "png")}
    # The prefix keeps it apart from the table that may share a chart's name.
    files[f"figure-{name}.tex"] = latex.figure(name, chart.caption, figure.get_figwidth()).encode()
    if chart.points:
        files[f"{name}.csv"] = formats.spreadsheet(chart.points).encode()
    return files
