"""Separates runs whose settings agree but whose code differs, and explains each difference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from rl_repr.analysis.report.runs import EARLIER_FLOW_LOSS, UNRECORDED, Run
from rl_repr.user_code import changed_files, named_modules


class Version(NamedTuple):
    """Runs that share a version of the code. `name` is appended to their methods' labels."""

    name: str
    reason: str
    directories: list[str]


def version_names(runs: Sequence[Run]) -> dict[str, str]:
    """Return the label's suffix for each `Run.version`. Code with only one version needs none."""
    ambiguous = {run.code for conflicts in _conflicts(runs) for run in conflicts}
    return {
        run.version: ", ".join([run.code] * (run.code in ambiguous) + run.marks) for run in runs
    }


def versions(runs: Sequence[Run]) -> list[Version]:
    names, named = version_names(runs), defaultdict(list)
    for run in runs:
        if name := names[run.version]:
            named[name].append(run)
    conflicts = list(_conflicts(runs))
    return [
        Version(
            name,
            " ".join(dict.fromkeys(_reasons(own[0], conflicts))),
            list(dict.fromkeys(run.directory for run in own)),
        )
        for name, own in sorted(named.items())
    ]


def _conflicts(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Yield one run per version, for each set of the user's modules that has several versions."""
    kinds: dict[tuple[str, ...], dict[str, Run]] = defaultdict(dict)
    for run in runs:
        kinds[tuple(named_modules(run.settings))][run.code] = run
    yield from (list(kind.values()) for modules, kind in kinds.items() if modules and len(kind) > 1)
    # Runs on two environments name different modules, but may share the file of a loss.
    for ours, theirs in combinations(kinds.values(), 2):
        yield from (
            list(pair) for pair in product(ours.values(), theirs.values()) if _edited(*pair)
        )


def _edited(one: Run, other: Run) -> set[str]:
    """Return the files in which two runs' recorded code differs."""
    if UNRECORDED in (one.code, other.code):
        return set()
    files = set(changed_files(one.summary.code, other.summary.code))
    if named_modules(one.settings) == named_modules(other.settings):
        return files
    return files & one.summary.code.keys() & other.summary.code.keys()


def _reasons(run: Run, conflicts: list[list[Run]]) -> Iterator[str]:
    for kind in (kind for kind in conflicts if any(one.code == run.code for one in kind)):
        files = {name for pair in combinations(kind, 2) for name in _edited(*pair)}
        if run.code == UNRECORDED:
            yield "These runs began before code was recorded, so it may differ from the others'."
        elif files:
            yield f"Runs were trained with different versions of {', '.join(sorted(files))}."
        else:
            yield "Other runs began before code was recorded, so theirs may differ."
    if EARLIER_FLOW_LOSS in run.marks:
        yield "An earlier release trained these runs, with a flow loss that has been replaced."
    for change in run.summary.code_changes:
        yield f"Resumed at step {change.steps:,} after {' and '.join(change.changed)} had changed."
