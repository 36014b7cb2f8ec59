"""Names a report's tasks: an environment's id with its arguments, wrappers and any distraction."""

from collections import defaultdict
from collections.abc import Sequence

from rl_repr.analysis.report.runs import Run
from rl_repr.analysis.report.spelling import as_key, differing, listed
from rl_repr.envs import names
from rl_repr.settings.documents import Layer


def defines_task(key: str) -> bool:
    return f"{key}.".startswith(("env.kwargs.", "env.wrappers.", "env.distraction."))


def task_of(run: Run) -> str:
    return as_key(run.summary.env, _definition(run))


def task_names(runs: Sequence[Run]) -> dict[str, str]:
    """Return a name for each `task_of`. It has only what is needed to tell the task from others."""
    by_env: dict[str, dict[str, Layer]] = defaultdict(dict)
    for run in runs:
        by_env[run.summary.env][task_of(run)] = _definition(run)
    bare = [env.rpartition(":")[2] for env in by_env]
    found: dict[str, str] = {}
    for (env, tasks), short in zip(by_env.items(), bare, strict=True):
        # A changed game must not take the name under which its scores were published.
        stock: list[Layer] = [] if names.family(env) == "gym" else [{}]
        keys = differing([*tasks.values(), *stock])
        for task, definition in sorted(tasks.items()):
            own = {_short(key): definition[key] for key in keys if key in definition}
            name = (short if bare.count(short) == 1 else env) + f" ({listed(own)})" * bool(own)
            # The text "1" and the number 1 are spelt alike.
            found[task] = f"{name} [{len(found) + 1}]" if name in found.values() else name
    return found


def _definition(run: Run) -> Layer:
    return {key: value for key, value in run.settings.items() if defines_task(key)}


def _short(key: str) -> str:
    return key.removeprefix("env.").removeprefix("kwargs.")
