"""Tables of the runs' probes: one for each dataset, and their mean over datasets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rl_repr.analysis.probes.atari_ram import CREDIT
from rl_repr.analysis.report.formats import Cell, Number, Table, file_stems
from rl_repr.analysis.report.sections import Section
from rl_repr.analysis.statistics import Estimate, aggregates
from rl_repr.runs.probes import Probe, Scores

_DRAWS = 2000
_NOTE = (
    "Each figure is the mean over seeds, with its 95% bootstrap interval, on games that the "
    "read-out was not fitted to. Classes score their F1, and numbers their R² from 0 up."
)


class Probed(NamedTuple):
    """The probes on one dataset under one protocol: each seed's, by the method's label."""

    title: str
    methods: dict[str, list[Probe]]

    @property
    def example(self) -> Probe:
        return next(iter(self.methods.values()))[0]


# Each seed's scores, by dataset.
_Row = dict[str, list[Scores]]


def gather(sections: Sequence[Section]) -> list[Probed]:
    found: dict[Any, dict[tuple[str, ...], list[Probe]]] = defaultdict(lambda: defaultdict(list))
    for section in sections:
        for label, method in section.methods.items():
            for task, group in method.groups.items():
                # A long run also appears at the published budgets, but was probed at its end.
                runs = group.runs if group.budget == section.budget else []
                for probe in (probe for run in runs for probe in run.probes):
                    origin = f"{section.budget:,} {section.unit}", f"on {task}"
                    found[probe.protocol][label, *origin, probe.branch].append(probe)
    titles = _titles([next(iter(rows.values()))[0] for rows in found.values()])
    probed = map(Probed, titles, map(_labelled, found.values()))
    return sorted(probed, key=lambda one: one.title)


def as_json(probed: Sequence[Probed]) -> Iterator[dict[str, Any]]:
    for one in probed:
        for label, row in _rows([one]).items():
            scores = {name: _estimate(row, name)._asdict() for name in _read_outs(row)}
            yield {"dataset": one.title, "method": label, "runs": len(row[one.title])} | {
                "scores": scores
            }


def tables(probed: Sequence[Probed]) -> Iterator[Table]:
    protocols = {one.example.protocol[1:] for one in probed}
    if len(probed) > 1 and len(protocols) == 1 and (rows := _rows(probed)):
        title = f"Probes, averaged over {', '.join(one.title for one in probed)}"
        yield _of_means("probes", title, rows, probed)
    stems = file_stems(one.title for one in probed)
    for one in probed:
        rows, name = _rows([one]), f"probes-{stems[one.title]}"
        yield _of_means(name, f"Probes on {one.title}", rows, [one])
        read_outs = dict.fromkeys(key for row in rows.values() for key in _read_outs(row))
        body = [[key, *(_cell(row, key) for row in rows.values())] for key in read_outs]
        title, header = f"Every read-out on {one.title}", ["Read-out", *rows]
        yield Table(f"all-{name}", title, header, body, _notes([one]))


def _of_means(name: str, title: str, rows: Mapping[str, _Row], probed: Sequence[Probed]) -> Table:
    groups = dict.fromkeys(
        key for row in rows.values() for key in _read_outs(row) if "/" not in key
    )
    body: list[list[Cell]] = [
        [label, *(_cell(row, key) for key in groups), Number(min(map(len, row.values())), "d")]
        for label, row in rows.items()
    ]
    header = ["Encoder", *(key.replace("_", " ").capitalize() for key in groups), "Seeds"]
    return Table(name, title, header, body, _notes(probed))


def _rows(probed: Sequence[Probed]) -> dict[str, _Row]:
    """The methods that have all those datasets, and then each distinct baseline of theirs."""
    labels = [label for label in probed[0].methods if all(label in x.methods for x in probed)]

    def row(label: str, source: str) -> _Row:
        return {x.title: [probe.scores[source] for probe in x.methods[label]] for x in probed}

    rows = {label: row(label, "encoder") for label in labels}
    for source, heading in {"untrained": "Untrained", "pixels": "Raw pixels"}.items():
        sharing: list[tuple[_Row, list[str]]] = []
        for label in labels:
            own = row(label, source)
            if source == "pixels":  # no seed changes them
                own = {title: seeds[:1] for title, seeds in own.items()}
            if not (users := next((users for other, users in sharing if other == own), [])):
                sharing.append((own, users))
            users.append(label)
        for own, users in sharing:
            usual = 2 * len(users) > len(labels)
            shown = heading if usual else f"{heading}, as for {'; '.join(users)}"
            rows[f"{shown} (baseline)" if shown in rows else shown] = own
    return rows


def _read_outs(row: _Row) -> list[str]:
    first, *others = (scores for seeds in row.values() for scores in seeds)
    return [name for name in first if all(name in scores for scores in others)]


def _estimate(row: _Row, name: str) -> Estimate:
    by_dataset = {title: [scores[name] for scores in seeds] for title, seeds in row.items()}
    return aggregates(by_dataset, draws=_DRAWS)["mean"]


def _cell(row: _Row, name: str) -> Cell:
    if name not in _read_outs(row):
        return None
    value, low, high = _estimate(row, name)
    return Number(value, ".3f", low=low, high=high)


def _notes(probed: Sequence[Probed]) -> list[str]:
    one, atari = probed[0].example, any("f1" in x.example.scores["encoder"] for x in probed)
    sizes = f"They read {one.components:,} principal components, on up to {one.samples:,} steps."
    return [_NOTE, sizes, *[CREDIT] * atari]


def _titles(probes: Sequence[Probe]) -> list[str]:
    """Each dataset's folder name, with whatever else tells it from the others."""
    titles = []
    for probe in probes:
        rivals = [one for one in probes if one.dataset_name == probe.dataset_name]
        parts = [probe.dataset[:8]] * any(one.dataset != probe.dataset for one in rivals)
        parts += [f"{probe.samples:,} steps"] * any(x.samples != probe.samples for x in rivals)
        if any(one.components != probe.components for one in rivals):
            parts.append(f"{probe.components:,} components")
        titles.append(probe.dataset_name + f" ({', '.join(parts)})" * bool(parts))
    return titles


def _labelled(rows: Mapping[tuple[str, ...], list[Probe]]) -> dict[str, list[Probe]]:
    """Add the budget or the task to the labels if they vary, and the branch to a repeated one."""
    budgets, tasks = ({key[part] for key in rows} for part in (1, 2))
    labelled = {}
    for (label, budget, task, branch), probes in rows.items():
        parts = [label, *[budget] * (len(budgets) > 1), *[task] * (len(tasks) > 1)]
        repeated = sum(key[:3] == (label, budget, task) for key in rows) > 1
        labelled[", ".join(parts + [branch] * repeated)] = probes
    return labelled
