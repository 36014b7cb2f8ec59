"""`plot`: a picture of what a run's networks have learnt."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from rl_repr.analysis import sweep_names
from rl_repr.datasets import open_dataset
from rl_repr.errors import ConfigError
from rl_repr.files import checked_suffix, output_file, replacing
from rl_repr.trained.policy import trajectory
from rl_repr.trained.saved_run import SavedRun

Kind = Literal["flow", "imagination", "tsne"]

_FEWEST_STEPS, _MOST_STEPS = 10, 5000
_MOST_RUNS = 24


def plot(
    directory: str | Path,
    *others: str | Path,
    data: str | Path | None = None,
    colour: str | None = None,
    env: Callable[..., Any] | None = None,
    out: str | Path | None = None,
    kind: Kind | None = None,
    steps: int = 1000,
    seed: int | None = None,
) -> dict[str, Any]:
    """Let a run's policy play, and draw what its networks make of that.

    Args:
        others: More runs, to draw beside it on `data`.
        data: A dataset whose steps replace the play. Each run then gets a t-SNE of the same ones.
        colour: The read-out that colours those, as `probe` names it. The default is a position.
        env: The function or class that the run trained on, if it cannot be imported.
        out: A `.png`, `.pdf` or `.svg` file, or a folder; by default the run's.
        kind: PSRL's `flow`, a world model's `imagination`, or a `tsne` of the encoder's outputs.
            The default is the first of these that the run has.
        seed: Seeds the games; by default the run's.

    Returns:
        The `file`, its `kind`, the checkpoint's `steps`, and for a flow its `photometric_ratio`
        and `direction_cosine`. For imagination, the `video` that lies beside the file, and the
        `errors` of the `model` and of a `repeat` of the last frame, by steps ahead. With a dataset,
        the `file`, its `kind` and the `colour`.
    """
    if not _FEWEST_STEPS <= steps <= _MOST_STEPS:
        raise ConfigError(f"--steps must lie between {_FEWEST_STEPS} and {_MOST_STEPS:,}.")
    if data is not None:
        if kind not in (None, "tsne") or seed is not None:
            raise ConfigError("With --data nothing is played, so leave --kind and --seed out.")
        runs = [SavedRun(one, {"env.function": env}) for one in (directory, *others)]
        return _compare(runs, data, colour, out, steps)
    if others or colour:
        raise ConfigError("Several runs, or --colour, need the steps of a dataset. Add --data.")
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
        title = f"{run.config.recipe} on {run.config.env.id}, after {run.steps:,} {run.config.unit}"
        figure.suptitle(drawing.wrapped(title, 90))
        draft.write_bytes(drawing.rendered(figure, suffix))
    return {"file": str(file), "kind": chosen, "steps": run.steps} | measured


def _compare(
    runs: list[SavedRun], data: str | Path, colour: str | None, out: str | Path | None, steps: int
) -> dict[str, Any]:
    from rl_repr.analysis import drawing, encoders_picture

    if len(runs) > _MOST_RUNS:
        raise ConfigError(f"One picture holds at most {_MOST_RUNS} runs. Name fewer.")
    (dataset := open_dataset(data)).verify()
    titles = [x.config.name or sweep_names.name_of(x.directory) or x.config.recipe for x in runs]
    by_title = {
        title if titles.count(title) == 1 else str(run.directory): run
        for title, run in zip(titles, runs, strict=True)
    }
    file = output_file(out or (runs[0].folder if len(runs) == 1 else Path()), "encoders.png")
    suffix = checked_suffix(file, "png", "pdf", "svg")
    with replacing(file) as draft, drawing.style():
        figure, colour = encoders_picture.draw(by_title, dataset, steps=steps, colour=colour)
        draft.write_bytes(drawing.rendered(figure, suffix))
    return {"file": str(file), "kind": "tsne", "colour": colour}
