"""The runs of a sweep: every combination of its recipes, environments, settings and seeds."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic import Field, ValidationError, field_validator

from rl_cluster.sweeps.shipped import suites, tables
from rl_repr.config import RunConfig
from rl_repr.envs.names import canonical_id
from rl_repr.errors import ConfigError, nearest
from rl_repr.recipes import schema
from rl_repr.recipes.library import presets, recipes
from rl_repr.recipes.limits import check_limits
from rl_repr.recipes.resolution import read_file, resolve
from rl_repr.settings import Settings
from rl_repr.settings.documents import Layer, flatten
from rl_repr.settings.spelling import listed_name, whole_number

_MOST_RUNS = 10_000
_LONGEST_NAME = 120


class Job(NamedTuple):
    """One run. `name` is its directory, within the sweep's."""

    name: str
    config: RunConfig


class Grid(Settings):
    """The keys of a sweep file."""

    about: str = ""
    recipes: list[str] = Field(min_length=1)
    env: list[str] = Field([])
    seeds: list[int] = Field([0], min_length=1)
    preset: str | None = None
    steps: int | None = None
    frames: int | None = None
    eval_frames: int | None = Field(None, ge=1)
    settings: dict[str, Any] = Field({})

    @field_validator("recipes", "env", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",")] if isinstance(value, str) else value

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_range_or_list(cls, value: Any) -> Any:
        """A number alone is a count. In a list it is a seed."""
        if isinstance(value, str) and re.search(r"[-,\[]", value):
            value = [part for part in value.strip(" []").split(",") if part.strip()]
        if isinstance(value, int | float | str):
            value = [f"0-{int(value) - 1}" if str(value).strip().isdecimal() else ""]
        return (
            [seed for part in value for seed in _seeds(part)] if isinstance(value, list) else value
        )


def _seeds(part: Any) -> range:
    """Parse one seed, or a range that includes both its ends."""
    ends = re.fullmatch(r"(\d+) *- *(\d+)", str(part).strip())
    with suppress(ValueError):
        first, last = map(whole_number, ends.groups() if ends else (part, part))
        if 0 <= first <= last < first + _MOST_RUNS:
            return range(first, last + 1)
    raise ValueError(f"give a count up to {_MOST_RUNS:,}, a range such as 0-9 (or 7-7), or a list")


def read_grid(source: str | Path, flags: Mapping[str, Any], settings: Layer) -> tuple[str, Grid]:
    """Return the sweep's name and its grid. Flags and `settings` override a file.

    Args:
        source: A sweep file, a shipped one's name, or recipes with commas between them.
    """
    source = listed_name(source, tables())
    file = tables().get(str(source), Path(source).expanduser())
    document = read_file(file) if file.suffix and "," not in str(source) else None
    near = nearest(str(source), [*tables(), *recipes()])
    if document is None and "," not in str(source) and near in tables():
        raise ConfigError(f"Unknown sweep or recipe {source!r}; the nearest is {near!r}.")
    if document is None or _is_recipe_file(document):
        document, file = {"recipes": str(source)}, Path()
    given = {key: value for key, value in flags.items() if value is not None}
    if given.keys() & {"steps", "frames"}:
        document = {key: value for key, value in document.items() if key not in ("steps", "frames")}
    try:
        grid = Grid.model_validate(document | {"settings": document.get("settings") or {}} | given)
    except ValidationError as error:
        raise ConfigError(_explained(error, source)) from None
    named = [
        str(file.parent / name) if Path(name).suffix else listed_name(name, recipes())
        for name in grid.recipes
    ]
    name = file.stem or "+".join(Path(recipe).stem for recipe in named)
    preset = listed_name(grid.preset, presets())
    changes = {"recipes": named, "settings": flatten(grid.settings) | flatten(settings)}
    grid = grid.model_copy(update=changes | {"preset": preset})
    return _directory_name(f"{name}-{preset}" if preset else name), grid


def _is_recipe_file(document: Mapping[str, Any]) -> bool:
    """Tell a recipe file from a sweep file in which `recipes` is misspelt as `recipe`."""
    of_sweeps = Grid.model_fields.keys() - RunConfig.model_fields.keys()
    several = any(
        isinstance(value, list)
        or (isinstance(value, str) and ("," in value or value.lower() in suites()))
        for value in document.values()
    )
    return "recipe" in document and not several and not of_sweeps & document.keys()


def _explained(error: ValidationError, source: str | Path) -> str:
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = str(fault["loc"][0])
    if fault["type"] == "extra_forbidden":
        return (
            f"{source} has the unknown key {key}; the nearest is "
            f"{nearest(key, Grid.model_fields)}. A sweep file's keys are "
            f"{', '.join(Grid.model_fields)}, and a run's own settings go under `settings`."
        )
    if fault["type"] == "missing":
        return f"{source} must list its `recipes`, such as `recipes: [psrl, spr]`."
    if key in ("steps", "frames", "preset") and isinstance(fault["input"], list):
        return f"{key} cannot be a list: a sweep has one. Only `settings` holds further axes."
    return f"{key} cannot be {fault['input']!r}: {fault['msg'].removeprefix('Value error, ')}."


def jobs(grid: Grid) -> list[Job]:
    """List every run, seed by seed, so that a sweep which is cut short still fills its table."""
    known, envs = suites(), list[str | None]()
    for name in grid.env:
        envs += known.get(name.lower()) or [_environment(name, known)]
    envs, seeds = list(dict.fromkeys(envs)) or [None], list(dict.fromkeys(grid.seeds))
    axes = {key: value for key, value in grid.settings.items() if isinstance(value, list)}
    if empty := [key for key, values in axes.items() if not values]:
        raise ConfigError(f"{empty[0]} is an empty list, which leaves nothing to run.")
    if twice := grid.settings.keys() & {"seed", "env", "env.id", *["steps"] * bool(grid.steps)}:
        raise ConfigError(
            f"A sweep takes {min(twice)} once, from --seeds, --env or --steps. Remove the setting."
        )
    count = len(grid.recipes) * len(envs) * len(seeds) * math.prod(map(len, axes.values()))
    if count > _MOST_RUNS:
        raise ConfigError(f"This sweep has {count:,} runs; the most is {_MOST_RUNS:,}. Split it.")

    cells: dict[str, dict[str, Any]] = {}
    for name, config in _cells(grid, envs, axes):
        if cells.setdefault(name, tree := schema.as_tree(config)) != tree:
            raise ConfigError(f"Two different runs would both be named {name}. Rename one's file.")
    # Values such as 3 and 3.0 give one run, which keeps the first one's name.
    names: dict[str, str] = {}
    for name, tree in cells.items():
        names.setdefault(json.dumps(tree, sort_keys=True), name)
    check_limits({"seed": max(seeds)})
    return [
        Job(f"{name}/seed{seed}", schema.validate(cells[name] | {"seed": seed}))
        for seed in seeds
        for name in names.values()
    ]


def _environment(name: str, known: Mapping[str, Any]) -> str:
    try:
        return canonical_id(name)
    except ConfigError as error:
        raise ConfigError(f"{error} The suites are {', '.join(known)}.") from None


def _cells(grid: Grid, envs: list[str | None], axes: Layer) -> Iterator[tuple[str, RunConfig]]:
    for env, recipe, values in product(envs, grid.recipes, product(*axes.values())):
        varied = dict(zip(axes, values, strict=True))
        flags = {"env.id": env, "steps": grid.steps}
        settings = grid.settings | varied | {k: v for k, v in flags.items() if v is not None}
        try:
            config = resolve(recipe, preset=grid.preset, settings=settings, frames=grid.frames)
        except ConfigError as error:
            method = _method(recipe, varied)
            raise ConfigError(f"{method}{f' on {env}' if env else ''}: {error}") from None
        if grid.eval_frames and "eval.every" not in settings:
            every = max(grid.eval_frames // config.env.action_repeat, 1)
            config = config.model_copy(
                update={"eval": config.eval.model_copy(update={"every": every})}
            )
        resolved = flatten(config.model_dump())
        usual = {key: _usual_spelling(x, resolved.get(key)) for key, x in varied.items()}
        yield f"{_directory_name(_method(recipe, usual))}/{_directory_name(config.env.id)}", config


def _usual_spelling(value: Any, resolved: Any) -> Any:
    """Normalise a value, so that `100k` and `BF16` name the directories `100000` and `bf16`."""
    if isinstance(value, str) and type(resolved) is int:
        return resolved
    return listed_name(value, [resolved])


def _method(recipe: str, varied: Layer) -> str:
    parts = [f"{key}={_text(value)}" for key, value in sorted(varied.items())]
    return ",".join([Path(recipe).stem, *parts])


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _directory_name(name: str) -> str:
    """Turn text into a directory name that no other text gives."""
    safe = quote(name, safe=",=+")
    if len(safe) <= _LONGEST_NAME and not safe.startswith("."):
        return safe
    return f"{safe.lstrip('.')[:_LONGEST_NAME]}-{hashlib.sha256(safe.encode()).hexdigest()[:8]}"
