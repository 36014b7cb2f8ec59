"""The code, precision and renderer that have made a run's weights. None changes unasked."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rl_repr import user_code
from rl_repr.compute.choices import Precision
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.runs.stored_settings import has_earlier_flow_loss
from rl_repr.settings.documents import flatten
from rl_repr.user_code import Digests


@dataclass
class Provenance:
    """Every checkpoint holds it, so it follows the weights.

    Attributes:
        code: Of the user's files, as they are now.
        code_from: The step before which the user's code went unrecorded.
        code_changes: Each one's `steps`, what `changed`, and the code's short digest `before`.
        precision: What the next learner must use. None leaves that to the settings.
        renderer: What the next actors must draw DMControl's pixels with. None leaves that to them.
    """

    code: Digests
    code_from: int = 0
    code_changes: list[dict[str, Any]] = field(default_factory=list)
    precision: Precision | None = None
    renderer: str | None = None

    @classmethod
    def of_new_run(cls, config: RunConfig) -> "Provenance":
        return cls(code_of(config))

    @classmethod
    def going_on(
        cls,
        directory: Path,
        config: RunConfig,
        state: Mapping[str, Any],
        summary: Mapping[str, Any],
        *,
        allow_changed_code: bool,
        warn: Callable[[str], None],
    ) -> "Provenance":
        """That of a checkpoint's `state`, with whatever has changed since."""
        now, steps = code_of(config), state["steps"]
        if "provenance" in state:
            found = cls(**state["provenance"])
        else:
            found = cls(now, steps * bool(now), precision=_last_precision(summary))
            if now:
                warn(f"The run has no record of {', '.join(now)}, so no change in it can be seen.")
            if found.precision is None and config.precision == "auto":
                warn("The run has no record of its precision, so that is chosen anew.")
        changed = user_code.changed_files(found.code, now)
        if changed and not allow_changed_code:
            raise changed_code(directory, changed)
        if has_earlier_flow_loss(flatten(state["settings"])):
            changed.append("PSRL's flow loss")
        if changed:
            before = user_code.short_digest(found.code)
            change = {"steps": steps, "changed": changed, "before": before}
            found.code, found.code_changes = now, [*found.code_changes, change]
            warn(
                f"Going on although {' and '.join(changed)} changed. The run is marked, and a "
                "report keeps it apart from runs of one version."
            )
        return found

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        return {"provenance": asdict(self)}

    def of_code(self) -> dict[str, Any]:
        """For the summary, whose `placement` has the precision."""
        return {key: value for key, value in asdict(self).items() if key != "precision"}


def code_of(config: RunConfig) -> Digests:
    return user_code.digests(schema.in_effect(config))


def changed_code(directory: Path, files: list[str]) -> ConfigError:
    return ConfigError(
        f"{', '.join(files)} changed since {directory} was trained with it. Put the old code back, "
        "or go on with --allow-changed-code, which marks the run as one of two versions."
    )


def _last_precision(summary: Mapping[str, Any]) -> Precision | None:
    newest = summary.get("placement", {}).get("roles", {}).get("learner")
    learners = filter(None, [newest, *reversed(summary.get("earlier_learners", []))])
    return next((learner["precision"] for learner in learners), None)
