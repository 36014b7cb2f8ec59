"""Gives methods short labels, and writes what those leave out as sentences for a caption."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rl_repr.analysis.report.groups import Method
from rl_repr.analysis.report.spelling import as_key, differing, listed, spelt
from rl_repr.settings.documents import Layer

# Each of these brings further settings with it, which a label need not repeat.
_PARTS = ("agent.type", "encoder.type", "init.run")
_VAGUE_ALONE = ("type", "kind", "run", "part", "keys", "episodes", "envs", "every", "kept")


def label(method: Method, among: Sequence[Method]) -> str:
    """Return the method's name or its recipe, followed by what tells it from the others."""
    example = method.example
    head = example.name or example.recipe
    if example.name:
        among = [one for one in among if (one.example.name or one.example.recipe) == head]
        if len(among) == 1:
            return head
        if any(one.example.recipe != example.recipe for one in among):
            head += f", {example.recipe}"
    if example.preset != "paper" and any(one.example.preset != example.preset for one in among):
        head += f" ({example.preset})"
    for name in _added_objectives(method):
        if not all(name in _added_objectives(one) for one in among):
            head += f" + {name}"
    unsaid = _shared(among) | _implied(method, among)
    shown = _with_plain_augmentation({k: x for k, x in method.changes.items() if k not in unsaid})
    known = {key for one in among for key in one.example.settings}
    parts = [spelt(_short(key, known), value) for key, value in shown.items()]
    return ", ".join(filter(None, [head, *parts, example.version_name]))


def caption(methods: Mapping[str, Method]) -> list[str]:
    """Describe the settings that are not in the labels, given the methods by label."""
    among = list(methods.values())
    setups = {task: group.setup for one in among for task, group in one.groups.items()}
    varied = differing(list(setups.values()))
    common = {k: x for setup in setups.values() for k, x in setup.items() if k not in varied}
    recipes, presets = ({getattr(x.example, key) for x in among} for key in ("recipe", "preset"))
    choices = []
    if len(recipes) == 1 and any(one.example.name for one in among):
        choices.append(f"the {min(recipes)} recipe")
    if len(presets) == 1 and presets != {"paper"}:
        choices.append(f"the {min(presets)} preset")
    parts = [" and ".join(choices), listed(_with_plain_augmentation(_shared(among)) | common)]
    notes = [f"All runs use {', with '.join(filter(None, parts))}."] * any(parts)
    for task, setup in sorted(setups.items()):
        if own := {key: value for key, value in setup.items() if key in varied}:
            notes.append(f"Runs on {task} use {listed(own)}.")
    for text, method in methods.items():
        if method.example.version_name not in text:
            notes.append(f"The version of {text} is: {method.example.version_name}.")
    return [*notes, *tuning_notes(methods)]


def added_parts(methods: Mapping[str, Method]) -> Iterator[str]:
    """Describe each added objective or class, of which a label gives only the name."""
    among = list(methods.values())
    shared, parts = _shared(among), defaultdict[str, Layer](dict)
    for key, value in (setting for one in among for setting in _implied(one, among).items()):
        part, _, name = key.removeprefix("objectives.").partition(".")
        if value is not None and key not in shared and name != "type":
            parts[f"{part} objective" if key.startswith("objectives.") else f"added {part}"][
                name
            ] = value
    return (f"The {part} has {listed(own)}." for part, own in parts.items())


def tuning_notes(methods: Mapping[str, Method]) -> Iterator[str]:
    for text, method in methods.items():
        if tasks := [f"{listed(own)} on {task}" for task, own in method.tuning.items()]:
            yield f"The settings of {text} differ by environment: {'; '.join(tasks)}."


def _shared(methods: Sequence[Method]) -> Layer:
    """Return the changes that hold in every run. Augmentations count only as a whole."""
    changes = [setting for one in methods for setting in one.changes.items()]
    found = {key: x for key, x in changes if all(one.has(key, x) for one in methods)}
    if any(key.startswith("augmentation.") and key not in found for key, _ in changes):
        return {key: x for key, x in found.items() if not key.startswith("augmentation.")}
    return found


def _added_objectives(method: Method) -> list[str]:
    """List the objectives that the recipe lacks. Every setting of such a one is a change."""
    rates = [key.split(".") for key in method.changes if key.endswith(".learning_rate")]
    unchanged = method.example.settings.keys() - method.changes.keys()
    return [
        name
        for section, name, *_ in rates
        if section == "objectives"
        and not any(key.startswith(f"objectives.{name}.") for key in unchanged)
    ]


def _implied(method: Method, among: Sequence[Method]) -> Layer:
    """Return the settings of added parts that are the same wherever they apply."""
    parts = [f"objectives.{name}." for name in _added_objectives(method)]
    parts += [f"{key.partition('.')[0]}." for key in _PARTS if key in method.changes]
    every = [group.settings for one in among for group in one.groups.values()]
    return {
        key: value
        for key, value in method.changes.items()
        if key.startswith(tuple(parts))
        and key not in _PARTS
        and len({as_key(settings[key]) for settings in every if key in settings}) == 1
    }


def _with_plain_augmentation(settings: Layer) -> Layer:
    """Name only the augmentations that are on."""
    amounts = {key: x for key, x in settings.items() if key.startswith("augmentation.")}
    if not amounts:
        return settings
    others = {key: x for key, x in settings.items() if key not in amounts}
    return others | ({key: x for key, x in amounts.items() if x} or {"augmentation": "none"})


def _short(key: str, known: set[str]) -> str:
    """Drop a key's leading sections for as long as it stays clear which setting it is."""
    parts = key.split(".")
    least = 2 if parts[-1] in _VAGUE_ALONE or parts[:-1] == ["objectives"] else 1
    for count in range(least, len(parts)):
        end = ".".join(parts[-count:])
        if not any(f".{other}".endswith(f".{end}") for other in known - {key}):
            return end
    return key
