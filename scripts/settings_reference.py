"""Print docs/settings.md from the settings' types.

python scripts/settings_reference.py > docs/settings.md
"""

import json
from collections import defaultdict
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from rl_repr.agents.registry import AGENTS
from rl_repr.recipes.schema import Schema

INTRODUCTION = """\
# Settings

<!-- Written by scripts/settings_reference.py. Change the types, and run it again. -->

Give any of these as `key=value`, or in a recipe file; [usage.md](usage.md#settings) says how. The
defaults here are the types' own. **Recipes, protocols and presets override many of them**, and a
run's `config.yaml` has the values in effect."""

KINDS = {"integer": "whole number", "boolean": "true or false", "string": "text"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(values, schema["anyOf"]))
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = [f"{sign} {schema[key]:,.10g}" for key, sign in BOUNDS.items() if key in schema]
    return f"{KINDS.get(schema['type'], schema['type'])} {' and '.join(bounds)}".strip()


def row(key: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"{key} needs a description.")
    kind = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    default = "" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
    return (
        f"| `{key}` | {values(TypeAdapter(kind).json_schema())} | {default} | {field.description} |"
    )


def reference() -> str:
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    for agent in AGENTS:
        for key, field in Schema({}).fields_of(agent).items():
            section = key.rpartition(".")[0]
            heading = f"`{section}`" + f" for {agent}" * (section == "agent") if section else ""
            sections[heading][key] = row(key, field)
    header = ["| Key | Values | Default | Meaning |", "|---|---|---|---|"]
    parts = [
        "\n".join([f"## {heading or 'The run'}\n", *header, *rows.values()])
        for heading, rows in sorted(sections.items())
    ]
    return "\n\n".join([INTRODUCTION, *parts])


if __name__ == "__main__":
    print(reference())
