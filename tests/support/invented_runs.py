"""Run directories with real settings and scores of a test's choosing."""

import json
from functools import cache
from pathlib import Path

from rl_repr.recipes import schema
from rl_repr.recipes.resolution import departures, resolve
from rl_repr.settings import documents


@cache
def _resolved(recipe, env, preset, frames, settings):
    given = json.loads(settings) | {"env.id": env}
    if env.startswith("own:"):  # there is no such module to look at
        given["env.observation"] = "pixels"
    config = resolve(recipe, preset=preset, settings=given, frames=frames)
    tree = {key: value for key, value in schema.as_tree(config).items() if key != "seed"}
    return config, documents.dump(tree), departures(config)


def invent(
    directory,
    recipe,
    env,
    seed,
    score,
    *,
    preset=None,
    frames=None,
    settings=None,
    lines=(),
    stored=None,
    info=None,
    **own,
):
    """`stored` replaces settings without any check, and `own` replaces entries of the summary."""
    config, text, departed = _resolved(recipe, env, preset, frames, json.dumps(settings or {}))
    summary = {"format": 1, "status": "finished", "recipe": recipe, "preset": config.preset}
    summary |= {"env": env, "seed": seed, "departures": departed, "steps": config.steps}
    summary |= {"frames": config.steps * config.env.action_repeat}
    summary |= {"score": {"mean": score, "std": 0, "returns": [score], "episodes": 1, "capped": 0}}
    if info:
        summary["score"]["info"] = info
    if stored:
        tree = documents.nest([documents.flatten(documents.parse(text, "It")), stored])
        text, summary["env"] = documents.dump(tree), tree["env"]["id"]
    (path := Path(directory)).mkdir(parents=True)
    (path / "config.yaml").write_text(f"{text}seed: {seed}\n")
    (path / "summary.json").write_text(json.dumps(summary | own))
    (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
