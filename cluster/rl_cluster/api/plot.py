"""`plot`: a picture of what a run's networks have learnt."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from rl_repr.errors import ConfigError
from rl_repr.files import checked_suffix, output_file, replacing
from rl_repr.trained.policy import trajectory
from rl_repr.trained.saved_run import SavedRun

Kind = Literal["flow", "imagination", "tsne"]

_FEWEST_STEPS, _MOST_STEPS = 10, 5000


def plot(
    directory: str | Path,
    *,
    env: Callable[..., Any] | None = None,
    out: str | Path | None = None,
    kind: Kind | None = None,
    steps: int = 1000,
    seed: int | None = None,
) -> dict[str, Any]:
    """Let a run's policy play, and draw what its networks make of that.

    Args:
        env: The function or class that the run trained on, if it cannot be imported.
        out: A `.png`, `.pdf` or `.svg` file, or a folder; by default the run's.
        kind: PSRL's `flow`, a world model's `imagination`, or a `tsne` of the encoder's outputs.
            The default is the first of these that the run has.
        seed: Seeds the games; by default the run's.

    Returns:
        The `file`, its `kind`, the checkpoint's `steps`, and for a flow its `photometric_ratio`
        and `direction_cosine`. For imagination, the `video` that lies beside the file, and the
        `errors` of the `model` and of a `repeat` of the last frame, by steps ahead.
    """
    if not _FEWEST_STEPS <= steps <= _MOST_STEPS:
        raise ConfigError(f"--steps must lie between {_FEWEST_STEPS} and {_MOST_STEPS:,}.")
    # These are slow to import, and a host that only trains need not have their libraries.
    from rl_repr.analysis import drawing, flow_picture, imagination_picture, trajectory_picture

    run = SavedRun(directory, {"seed": seed, "env.function": env})
    painters: dict[str, Callable[..., Any]] = {"tsne": trajectory_picture.draw}
    if run.config.env.observation == "state":
        raise ConfigError(f"{directory} learnt from states, so it has no encoder to draw.")
    if imagination_picture.has_a_model(run):
        painters = {"imagination": imagination_picture.draw} | painters
    if (no_flow := flow_picture.why_no_flow(run)) is None:
        painters = {"flow": flow_picture.draw} | painters
    chosen: str = kind or next(iter(painters))
    if chosen not in painters:
        why = {"flow": no_flow, "imagination": "Its agent learns no world model."}.get(chosen, "")
        raise ConfigError(
            f"{directory} has no {chosen} to draw, only {' or '.join(painters)}. {why}"
        )
    file = output_file(out or run.folder, f"{chosen}.png")
    suffix = checked_suffix(file, "png", "pdf", "svg")
    beside = [file.with_name(f"{file.stem}-clips.mp4")] * (chosen == "imagination")
    with replacing(file) as draft, drawing.style():
        figure, measured = painters[chosen](run, list(trajectory(run, steps)), *beside)
        title = f"{run.config.recipe} on {run.config.env.id}, after {run.steps:,} steps"
        figure.suptitle(drawing.wrapped(title, 90))
        draft.write_bytes(drawing.rendered(figure, suffix))
    return {"file": str(file), "kind": chosen, "steps": run.steps} | measured
