"""Write the generated pages of docs/reference: the settings, the command line and the Python API.

python scripts/write_reference.py
"""

import ast
import inspect
import json
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from rl_cluster.cli import app
from rl_cluster.placement.flags import Placement
from rl_repr.agents.registry import AGENTS
from rl_repr.config import ObjectiveConfig
from rl_repr.recipes.schema import Schema
from rl_repr.settings import Limit
from rl_repr.settings.schedules import AS_TEXT

FOLDER = Path(__file__).parents[1] / "docs/reference"
NOTICE = (
    "<!-- scripts/write_reference.py writes this page. Change the source, and run it again. -->"
)


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines)


# Settings

SETTINGS = """\
Give any of these as `key=value`, or in a [recipe file](recipes.md#recipe-files).
**Recipes, protocols and presets override many of the defaults below.** A run's `config.yaml` has
the values that it used.

The recipe and the environment's actions choose the agent, and so one of the tables for `agent`.
If a setting's values include a schedule, it can [change during a run](../how-to/schedules.md)."""

KINDS = {"integer": "whole number", "boolean": "true or false", "string": "text"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def settings_page() -> Iterator[str]:
    yield from ("# Settings", NOTICE, SETTINGS)
    sections: dict[str, dict[str, FieldInfo]] = defaultdict(dict)
    for kind in AGENTS:
        for key, field in Schema({}).fields_of(kind).items():
            section, _, name = key.rpartition(".")
            if key in ("agent.kind", "agent.type"):
                sections["agent"][key] = field
            elif section == "agent":
                sections[f"agent {kind}"][key] = field
            elif not (section.startswith("objectives.") and is_shared(name, field)):
                sections[section][key] = field
    shared = ObjectiveConfig.model_fields
    sections["objectives"] = {f"objectives.NAME.{name}": shared[name] for name in shared}

    # TempAl's settings under `agent` are PPO's, so they share a table.
    alike: dict[str, list[str]] = defaultdict(list)
    for section, fields in sorted(sections.items()):
        rows = [setting_row(key, field) for key, field in fields.items()]
        alike[table(["Key", "Values", "Default", "Meaning"], rows)].append(section)
    for text, names in alike.items():
        yield from (f"## {settings_heading(names)}", text)


def is_shared(name: str, field: FieldInfo) -> bool:
    """Whether an objective takes this setting unchanged from `ObjectiveConfig`."""
    base = ObjectiveConfig.model_fields.get(name)
    return base is not None and base.default == field.default


def settings_heading(sections: list[str]) -> str:
    if sections[0].startswith("agent "):
        return f"`agent` for {' and '.join(name.split()[1] for name in sections)}"
    special = {"": "The run", "agent": "Every agent", "objectives": "Every objective"}
    return special.get(sections[0], f"`{sections[0]}`")


def setting_row(key: str, field: FieldInfo) -> list[str]:
    if not field.description:
        raise ValueError(f"{key} needs a description.")
    kind = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    limit = next(({"maximum": x.most} for x in field.metadata if isinstance(x, Limit)), {})
    allowed = values(TypeAdapter(kind).json_schema(), limit)
    allowed += ", or a schedule" * (AS_TEXT in field.metadata)
    default = "" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
    return [f"`{key}`", allowed, default, field.description]


def values(schema: dict[str, Any], limit: dict[str, int]) -> str:
    """Describe the values that a JSON schema allows, up to the setting's `Limit`."""
    if "anyOf" in schema:
        return ", or ".join(values(option, limit) for option in schema["anyOf"])
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    if schema["type"] != "null":
        schema = schema | limit
    bounds = [f"{sign} {number(schema[key])}" for key, sign in BOUNDS.items() if key in schema]
    return f"{KINDS.get(schema['type'], schema['type'])} {' and '.join(bounds)}".strip()


def number(value: float) -> str:
    """The seed's limit is the only one that is too long to write out."""
    return f"2^{math.log2(value):g}" if value > 10**18 else f"{value:,.15g}"


# The command line

COMMAND_LINE = """\
`rl-repr COMMAND --help` prints the same information. Wherever a flag takes N, you can also write a
count such as `100k` or `1e5`. See also the [exit statuses](faults.md#exit-statuses)."""

PLACEMENT = """\
These flags say where a run executes. They do not change its weights, except that the learner's
device and thread count [change how sums are rounded](../explanation/reproducibility.md)."""


def command_line_page() -> Iterator[str]:
    yield from ("# Command line", NOTICE, COMMAND_LINE)
    header, placement = ["Argument or flag", "Meaning"], []
    for name, command in typer.main.get_command(app).commands.items():
        own = list(command.params)
        placed = Placement.model_fields.keys() <= {parameter.name for parameter in own}
        if placed:
            placement = [one for one in own if one.name in Placement.model_fields]
            own = [one for one in own if one not in placement]
        arguments = [spelling(one) for one in own if one.param_type_name == "argument"]
        yield from (f"## `{name}`", inspect.cleandoc(command.help))
        yield f"```text\n{' '.join(['rl-repr', name, *arguments, '[FLAGS]'])}\n```"
        yield table(header, map(parameter_row, own))
        if placed:
            yield "It also takes the [placement flags](#placement-flags)."
    yield from ("## Placement flags", PLACEMENT, table(header, map(parameter_row, placement)))


def spelling(parameter: Any) -> str:
    """How a usage line shows an argument or a flag."""
    if parameter.param_type_name == "option":
        value = parameter.metavar or parameter.opts[0].rpartition("-")[2].upper()
        return parameter.opts[0] + ("" if parameter.is_flag else f" {value}")
    name = parameter.name.upper() + "..." * (parameter.nargs == -1)
    return parameter.metavar or (name if parameter.required else f"[{name}]")


def parameter_row(parameter: Any) -> list[str]:
    if not parameter.help:
        raise ValueError(f"{spelling(parameter)} needs a help text.")
    sentences = [parameter.help]
    usage = parameter.get_help_record(typer.Context(typer.core.TyperCommand("")))[0]
    if choices := re.search(r"[a-z]\w*(\|\w+)+", usage):
        sentences.append(f"The choices are `{choices[0].replace('|', '`, `')}`.")
    if parameter.default is not None and parameter.default is not False:
        sentences.append(f"The default is `{parameter.default}`.")
    # A `|` would end the table's cell.
    return [f"`{spelling(parameter).replace('|', '` or `')}`", " ".join(sentences)]


# The Python API

PYTHON_API = """\
These are the public names, and everything else may change. `rl_cluster` has the commands as
functions. `rl_repr` has what you need to use a trained policy, or to write a part of your own."""

PACKAGES = ["rl_cluster", "rl_repr"]
PACKAGES += [
    f"rl_repr.{name}"
    for name in ("trained", "agents", "objectives", "networks", "analysis", "rllib")
]
# `State` and `Scheduled` are type aliases, which cannot have docstrings.
ALIASES = {
    "State": "A policy's memory: a `dict[str, Tensor]` with one row for each environment.",
    "Scheduled": "An agent's setting of type `Scheduled[float]` takes a number or a schedule.",
}


def python_api_page() -> Iterator[str]:
    yield from ("# Python API", NOTICE, PYTHON_API)
    homes: dict[int, str] = {}  # a name that two packages export is described once
    for package in PACKAGES:
        module = import_module(package)
        yield f"## `{package}`"
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            home = homes.setdefault(id(value), package)
            yield f"### `{name}`"
            if home != package:
                yield f"This is the same as `{home}.{name}`."
            elif name in ALIASES:
                yield ALIASES[name]
            else:
                # The source has the annotations as they were written, on every version of Python.
                node = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
                yield from describe(node)


def describe(node: Any) -> Iterator[str]:
    """The signature and docstring of a function, or of a class and its public methods."""
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"{node.name} needs a docstring.")
    yield f"```python\n{signature(node)}\n```"
    yield from paragraphs(docstring)
    if isinstance(node, ast.ClassDef):
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
                yield f"```python\n{signature(method, owner=node.name)}\n```"
                yield from paragraphs(ast.get_docstring(method) or "")


def signature(node: Any, owner: str = "") -> str:
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        lines = [f"class {node.name}({bases})" if bases else f"class {node.name}"]
        for member in node.body:
            if isinstance(member, ast.AnnAssign) and not member.target.id.startswith("_"):
                lines.append(f"    {member.target.id}: {ast.unparse(member.annotation)}")
            elif isinstance(member, ast.FunctionDef) and member.name == "__init__":
                lines.append(textwrap.indent(signature(member), "    "))
        return "\n".join(lines)
    name = f"{owner}.{node.name}" if owner else node.name
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    decorators = set(map(ast.unparse, node.decorator_list))
    if decorators & {"property", "cached_property"}:
        return name + result.replace(" ->", ":", 1)
    # Split at the commas that are outside square brackets.
    parameters = re.split(r", (?![^\[]*\])", ast.unparse(node.args))
    parameters = [one.replace("=", " = ", 1) for one in parameters if one not in ("self", "cls")]
    abstract = "@abstractmethod\n" * ("abstractmethod" in decorators)
    if len(line := f"{name}({', '.join(parameters)}){result}") <= 80:
        return abstract + line
    return "\n".join([f"{abstract}{name}(", *(f"    {one}," for one in parameters), f"){result}"])


def paragraphs(docstring: str) -> Iterator[str]:
    """Turn a Google-style docstring into Markdown."""
    for block in filter(None, docstring.split("\n\n")):
        title, _, body = block.partition(":\n")
        if title in ("Args", "Attributes", "Raises"):
            entries = re.split(r"\n(?=\S)", textwrap.dedent(body))
            pairs = (" ".join(entry.split()).split(": ", 1) for entry in entries)
            yield f"{title.replace('Args', 'Arguments')}:"
            yield "\n".join(f"- `{name}`: {text}" for name, text in pairs)
        else:
            yield " ".join(block.split())


PAGES = {
    "settings.md": settings_page,
    "command-line.md": command_line_page,
    "python-api.md": python_api_page,
}


def page(name: str) -> str:
    return "\n\n".join(PAGES[name]()) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(page(name), encoding="utf-8")
