"""Finds the reference scores of each of a user's tasks, and measures random play where asked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

from pydantic import ValidationError

from rl_repr import user_code
from rl_repr.analysis.report.groups import Group
from rl_repr.analysis.report.references import Reference
from rl_repr.analysis.report.spelling import differing
from rl_repr.envs import EnvConfig
from rl_repr.errors import ConfigError, nearest
from rl_repr.settings.documents import nest

# Takes a task's name and protocol, and returns the scores of random play.
Player = Callable[[str, EnvConfig], list[float]]

# Other settings under `env` change only what the agent sees.
_RULES = {"env.action_repeat", "env.noop_max", "env.max_episode_frames", "env.masks"}


def references_by_task(
    groups: Sequence[Group], given: Mapping[str, Reference], play: Player | None
) -> tuple[dict[str, Reference], list[str]]:
    """Return the scores of each task that has a random one, and warnings for the user."""
    tasks: dict[str, list[Group]] = defaultdict(list)
    for group in (group for group in groups if group.family == "gym"):
        tasks[group.task].append(group)
    found, warnings = dict[str, Reference](), []
    for name, scores in given.items():
        if (task := _task_called(name, tasks)) is None:
            hint = f"; the nearest is {nearest(name, tasks)}" if tasks else ""
            warnings.append(
                f"The scores for {name} are unused, since none of your own environments in this "
                f"report has that name{hint}."
            )
        elif found.setdefault(task, scores) != scores:
            raise ConfigError(f"The references give {task} two sets of scores. Keep one.")
    lacking = [task for task in sorted(tasks) if found.get(task, Reference()).random is None]
    if play:
        protocols = {task: _protocol(task, tasks[task]) for task in lacking}  # Refuse any at once.
        for task, protocol in protocols.items():
            games = play(task, protocol)
            found[task] = found.get(task, Reference())._replace(
                random=fmean(games), games=len(games)
            )
            warnings += _edits(task, tasks[task])
    found = {task: one for task, one in sorted(found.items()) if one != Reference()}
    for task, (random, reference, _) in found.items():
        if random is None:
            raise ConfigError(f"{task} has no random score. Give one, or add --random-play.")
        if reference is not None and reference <= random:
            raise ConfigError(
                f"The reference score of {task}, {reference:g}, must be above random play's, "
                f"{random:g}. Correct it, or leave it out."
            )
    return found, warnings


def _task_called(name: str, tasks: Mapping[str, Sequence[Group]]) -> str | None:
    """Find a task by the report's name for it. Its environment's module may come first."""
    if name in tasks:
        return name
    spellings = {
        task: {task.casefold(), f"{group.env.rpartition(':')[0]}:{task}".casefold()}
        for task, (group, *_) in tasks.items()
    }
    matches = [task for task, own in spellings.items() if name.casefold() in own]
    return matches[0] if len(matches) == 1 else None


def _protocol(task: str, groups: Sequence[Group]) -> EnvConfig:
    """Return the runs' `env` settings. The others are not read, as they may need a user's class."""
    fix = "Give its random score in --references."
    if groups[0].env.startswith("python:"):
        raise ConfigError(
            f"Random play cannot be measured on {task}, which was given as a Python function. {fix}"
        )
    if rules := _RULES.intersection(differing([group.settings for group in groups])):
        raise ConfigError(
            f"The runs on {task} differ in {min(rules)}, so random play has no one score. {fix}"
        )
    own = {key: value for key, value in groups[0].settings.items() if key.startswith("env.")}
    try:
        return EnvConfig.model_validate(nest([own, {"env.id": groups[0].env}])["env"])
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise ConfigError(f"This version cannot use the env.{key} of {task}. {fix}") from None


def _edits(task: str, groups: Sequence[Group]) -> Iterator[str]:
    now = user_code.digests({k: x for k, x in groups[0].settings.items() if k.startswith("env.")})
    recorded = [run.summary.code for group in groups for run in group.runs]
    if files := sorted({k for code in recorded for k in code if now.get(k, code[k]) != code[k]}):
        yield f"Random play on {task} used {', '.join(files)}, which changed since the runs."
