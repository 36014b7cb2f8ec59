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
_LONGEST_METHOD = 60
_BUDGETS = {"steps", "frames", "updates"}


class Job(NamedTuple):
    """One run. `name` is its directory, within the sweep's."""

    name: str
    config: RunConfig


class Method(NamedTuple):
    """A recipe with settings of its own, and what reports call it."""

    name: str | None
    recipe: str
    settings: Layer


class Grid(Settings):
    """The keys of a sweep file."""

    about: str = ""
    recipes: list[str] = Field([])
    methods: dict[str, dict[str, Any]] = Field({})
    env: list[str] = Field([])
    data: list[str] = Field([])
    seeds: list[int] = Field([0], min_length=1)
    preset: str | None = None
    steps: int | None = None
    frames: int | None = None
    updates: int | None = None
    eval_frames: int | None = Field(None, ge=1)
    settings: dict[str, Any] = Field({})

    @field_validator("recipes", "env", "data", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        if isinstance(value, str | Path):
            return [part.strip() for part in str(value).split(",")]
        several = isinstance(value, list | tuple)
        return [str(x) if isinstance(x, Path) else x for x in value] if several else value

    @field_validator("methods", mode="before")
    @classmethod
    def _recipes_by_name(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError("give each name its recipe, as in `methods: {Ours: mine.yaml}`")
        found = {}
        for name, own in value.items():
            own = {"recipe": own} if isinstance(own, str) else own
            if not (isinstance(own, dict) and isinstance(own.get("recipe"), str)):
                raise ValueError(f"{name} needs a recipe, alone or as `recipe` among its settings")
            if not 0 < len(str(name).strip()) <= _LONGEST_METHOD:
                raise ValueError(f"a name has 1 to {_LONGEST_METHOD} characters")
            rest = {key: x for key, x in own.items() if key != "settings"}
            inner = own.get("settings") or {}
            found[str(name).strip()] = flatten(rest) | flatten(
                inner if isinstance(inner, dict) else own
            )
        return found

    @property
    def every_method(self) -> list[Method]:
        """The named methods and the recipes. A recipe file is named after itself."""
        found = [Method(Path(x).stem if Path(x).suffix else None, x, {}) for x in self.recipes]
        return found + [
            Method(name, own["recipe"], {key: x for key, x in own.items() if key != "recipe"})
            for name, own in self.methods.items()
        ]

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
    if given.keys() & _BUDGETS:
        document = {key: value for key, value in document.items() if key not in _BUDGETS}
    try:
        grid = Grid.model_validate(document | {"settings": document.get("settings") or {}} | given)
    except ValidationError as error:
        raise ConfigError(_explained(error, source)) from None
    if not (grid.recipes or grid.methods):
        raise ConfigError(
            f"{source} must list its `recipes`, such as `recipes: [psrl, spr]`, or name `methods`."
        )

    if grid.data and grid.env:
        raise ConfigError(
            "A dataset decides its environment, so a sweep takes data or env, not both."
        )
    if grid.updates is not None:
        if not grid.data or grid.steps:
            raise ConfigError(
                "--updates is the budget of pretraining. It needs --data, and no --steps."
            )
        grid = grid.model_copy(update={"steps": grid.updates})

    def located(recipe: str) -> str:
        return str(file.parent / recipe) if Path(recipe).suffix else listed_name(recipe, recipes())

    named = [*map(located, grid.recipes)]
    methods = {key: own | {"recipe": located(own["recipe"])} for key, own in grid.methods.items()}
    swept = [key for key, value in flatten(grid.settings).items() if isinstance(value, list)]
    for method, own in methods.items():
        if fixed := own.keys() & {
            *swept,
            *flatten(settings),
            "name",
            "seed",
            "env",
            "env.id",
            "steps",
        }:
            raise ConfigError(
                f"The method {method} cannot set {min(fixed)}, which the sweep sets. Remove one."
            )
    name = file.stem or "+".join(Path(recipe).stem for recipe in named)
    preset = listed_name(grid.preset, presets())
    changes = {"recipes": named, "settings": flatten(grid.settings) | flatten(settings)}
    grid = grid.model_copy(update=changes | {"methods": methods, "preset": preset})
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
    if key in (*_BUDGETS, "preset") and isinstance(fault["input"], list):
        return f"{key} cannot be a list: a sweep has one. Only `settings` holds further axes."
    return f"{key} cannot be {fault['input']!r}: {fault['msg'].removeprefix('Value error, ')}."


def jobs(grid: Grid) -> list[Job]:
    """List every run, seed by seed, so that a sweep which is cut short still fills its table."""
    return jobs_and_names(grid)[0]


def jobs_and_names(grid: Grid) -> tuple[list[Job], dict[str, str | None]]:
    """Return the `jobs`, and what reports should call the method in each directory."""
    known, envs = suites(), list[str | None]()
    for name in grid.env:
        envs += known.get(name.lower()) or [_environment(name, known)]
    envs, seeds = list(dict.fromkeys(envs + grid.data)) or [None], list(dict.fromkeys(grid.seeds))
    axes = {key: value for key, value in grid.settings.items() if isinstance(value, list)}
    if empty := [key for key, values in axes.items() if not values]:
        raise ConfigError(f"{empty[0]} is an empty list, which leaves nothing to run.")
    if "name" in axes:
        raise ConfigError("name cannot be a list. Name several `methods` in a sweep file.")
    if twice := grid.settings.keys() & {"seed", "env", "env.id", *["steps"] * bool(grid.steps)}:
        raise ConfigError(
            f"A sweep takes {min(twice)} once, from --seeds, --env or --steps. Remove the setting."
        )
    count = len(grid.every_method) * len(envs) * len(seeds) * math.prod(map(len, axes.values()))
    if count > _MOST_RUNS:
        raise ConfigError(f"This sweep has {count:,} runs; the most is {_MOST_RUNS:,}. Split it.")

    cells: dict[str, dict[str, Any]] = {}
    called: dict[str, str | None] = {}
    # Values such as 3 and 3.0 give one run, which keeps the first one's directory.
    distinct: dict[str, str] = {}
    for name, method, config in _cells(grid, envs, axes):
        if cells.setdefault(name, tree := schema.as_tree(config)) != tree:
            what = "file or dataset" if grid.data else "file"
            raise ConfigError(
                f"Two different runs would both be named {name}. Rename one's {what}."
            )
        folder = distinct.setdefault(json.dumps(tree, sort_keys=True), name).partition("/")[0]
        earlier = called.get(folder)
        if earlier != method.name and {earlier, method.name} <= grid.methods.keys():
            raise ConfigError(f"{earlier} and {method.name} have the same settings. Remove one.")
        named = method.name in grid.methods
        called[folder] = config.name or (method.name if named else earlier or method.name)
    check_limits({"seed": max(seeds)})
    work = [
        Job(f"{name}/seed{seed}", schema.validate(cells[name] | {"seed": seed}))
        for seed in seeds
        for name in distinct.values()
    ]
    return work, called


def _environment(name: str, known: Mapping[str, Any]) -> str:
    try:
        return canonical_id(name)
    except ConfigError as error:
        raise ConfigError(f"{error} The suites are {', '.join(known)}.") from None


def _cells(
    grid: Grid, envs: list[str | None], axes: Layer
) -> Iterator[tuple[str, Method, RunConfig]]:
    """Yield each directory. It never holds a method's name, so renaming one loses no run."""
    for env, method, values in product(envs, grid.every_method, product(*axes.values())):
        recipe, varied = method.recipe, method.settings | dict(zip(axes, values, strict=True))
        flags = {"data.path" if grid.data else "env.id": env, "steps": grid.steps}
        settings = grid.settings | varied | {k: v for k, v in flags.items() if v is not None}
        try:
            config = resolve(recipe, preset=grid.preset, settings=settings, frames=grid.frames)
        except ConfigError as error:
            where = method.name if method.name in grid.methods else _method(recipe, varied)
            raise ConfigError(f"{where}{f' on {env}' if env else ''}: {error}") from None
        if grid.eval_frames and "eval.every" not in settings:
            every = max(grid.eval_frames // config.env.action_repeat, 1)
            config = config.model_copy(
                update={"eval": config.eval.model_copy(update={"every": every})}
            )
        resolved = flatten(config.model_dump())
        usual = {key: _usual_spelling(x, resolved.get(key)) for key, x in varied.items()}
        folder = _directory_name(_method(recipe, usual))
        task = Path(config.data.path).name if config.data else config.env.id
        yield f"{folder}/{_directory_name(task)}", method, config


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
