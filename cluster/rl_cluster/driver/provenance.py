"""The code, precision and renderer behind a run's weights. A resume keeps them unless told."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from rl_cluster.placement.flags import Placement
from rl_repr import user_code
from rl_repr.compute.machine import usable_cores
from rl_repr.config import RunConfig
from rl_repr.envs import functions
from rl_repr.errors import ConfigError
from rl_repr.recipes import schema
from rl_repr.remote import Place
from rl_repr.runs.migration import has_earlier_flow_loss
from rl_repr.runs.summary import Summary
from rl_repr.settings.documents import flatten
from rl_repr.user_code import Digests


@dataclass
class Provenance:
    """Every checkpoint stores this beside its weights.

    Attributes:
        code: The digests of the user's files, as they are now.
        code_from: The step before which the user's code was not recorded.
        code_changes: Each change's `steps`, what `changed`, and the code's short digest `before`.
        precision: The precision that the next learner must use. With None, the settings decide.
        renderer: The renderer that the next actors must use for DMControl. With None, they choose.
        threads, learners: Those that the run has trained with, which decide how its sums round.
    """

    code: Digests
    code_from: int = 0
    code_changes: list[dict[str, Any]] = field(default_factory=list)
    precision: str | None = None
    renderer: str | None = None
    threads: int | None = None
    learners: int = 1

    @classmethod
    def resumed(
        cls,
        directory: Place,
        config: RunConfig,
        state: Mapping[str, Any],
        summary: Summary,
        *,
        allow_changed_code: bool,
        warn: Callable[[str], None],
    ) -> "Provenance":
        """Read a checkpoint's `state`, and refuse or record any change of code since then."""
        now, steps = code_of(config), state["steps"]
        if "provenance" in state:
            found = cls(**state["provenance"])
        else:  # release 0.1.0 wrote this checkpoint
            learner = summary.learner or next(reversed(summary.earlier_learners), None)
            found = cls(now, steps * bool(now), precision=learner.precision if learner else None)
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

    def keeping_its_rounding(self, placement: Placement, warn: Callable[[str], None]) -> Placement:
        """Give a resumed run its threads and learners again, unless flags ask for others."""
        learners = placement.learners or (1 if placement.inline else self.learners)
        fits = placement.joins_a_cluster or (self.threads or 0) <= max(
            usable_cores() // learners, 1
        )
        threads = placement.threads or (self.threads if fits else None)
        if self.threads and (threads, learners) != (self.threads, self.learners):
            warn(
                f"The run has used --threads {self.threads} and --learners {self.learners}. "
                "With others its sums round differently, so its weights will differ from those of "
                "an unbroken run."
            )
        self.threads, self.learners = threads, learners
        # On a cluster the flag also reserves CPUs, which the run may never have asked for.
        threads = placement.threads if placement.joins_a_cluster else threads
        return placement.model_copy(update={"threads": threads, "learners": learners})

    def state(self) -> dict[str, Any]:
        """The entry for a checkpoint's `state.json`."""
        return {"provenance": asdict(self)}

    def for_summary(self) -> dict[str, Any]:
        """All but what the summary has under `placement`."""
        placed = ("precision", "threads", "learners")
        return {key: value for key, value in asdict(self).items() if key not in placed}


def code_of(config: RunConfig) -> Digests:
    return user_code.digests(schema.in_effect(config)) | functions.digests(config.env)


def changed_code(directory: Place, files: list[str]) -> ConfigError:
    return ConfigError(
        f"{', '.join(files)} changed since {directory} was trained with it. Put the old code back, "
        "or go on with --allow-changed-code, which marks the run as one of two versions."
    )
