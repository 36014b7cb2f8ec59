"""Whether a directory holds the run that a command asks for, so that it can be continued."""

from contextlib import suppress
from typing import Any

from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.remote import Place
from rl_repr.runs import stored_settings
from rl_repr.runs.checkpoint import CHECKPOINTS, load_newest
from rl_repr.runs.summary import Summary
from rl_repr.settings.documents import Layer, flatten, nest

_ANNEALED = "replay.beta_steps"


def check_same_run(
    directory: Place, summary: Summary | None, config: RunConfig, asker: str
) -> None:
    """Refuse a directory with another experiment, or with more steps than the budget."""
    stored_settings.check_whole(directory)
    before = schema.validate(nest([settings_of(directory)]))
    resumed = before.model_copy(update={"steps": config.steps}).with_schedules_of(before)
    wanted, found = _experiment(config), _experiment(resumed)
    # A sweep's runs must be alike however they got there. One run may be extended, as by `resume`.
    free = [key for key in wanted | found if key.startswith("learner.")]
    if asker != "sweep":
        free = ["resets.left_out", *[_ANNEALED] * (config.replay.beta_steps is None)]
    free.append("data.path")  # its digest says whether it is the same
    wanted, found = ({k: x for k, x in one.items() if k not in free} for one in (wanted, found))
    if not (before.name and config.name):  # A run without a name takes a sweep's.
        wanted["name"] = found["name"] = None
    if summary and summary.steps > config.steps:
        wanted, found = {"steps": config.steps}, {"steps": before.steps}
    if key := next((key for key in wanted | found if wanted.get(key) != found.get(key)), None):
        settable = key != "steps" and key in wanted and found.get(key) is not None
        why = " so that its runs of this recipe are alike" * (asker == "sweep")
        raise ConfigError(
            f"{directory} was run with {key}={found.get(key)}, but this {asker} asks for "
            f"{wanted.get(key)}. Choose another --out"
            + (f", or add {key}={found.get(key)}{why}." if settable else ".")
        )


def settings_of(directory: Place) -> Layer:
    """Prefer the checkpoint's settings, since its JSON reads much faster than the YAML."""
    tree = newest_state(directory).get("settings")
    return flatten(tree) if tree else stored_settings.read(directory)


def newest_state(directory: Place) -> dict[str, Any]:
    with suppress(ConfigError):  # `resume` deals with a damaged one
        return load_newest(directory / CHECKPOINTS).state
    return {}


def _experiment(config: RunConfig) -> dict[str, Any]:
    """Return the settings in effect, with the end of β's schedule, which follows the budget."""
    settings = dict(schema.in_effect(config))
    if _ANNEALED in settings:
        settings[_ANNEALED] = settings[_ANNEALED] or config.steps
    return settings
