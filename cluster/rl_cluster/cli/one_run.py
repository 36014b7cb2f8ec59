"""The commands for one run, `train`, `resume` and `eval`, and the list of `recipes`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import rl_cluster
from rl_cluster.cli import options
from rl_cluster.cli.command import Result
from rl_cluster.cli.options import count
from rl_cluster.runtimes import head_start
from rl_cluster.sweeps.shipped import tables
from rl_repr.compute.choices import Precision
from rl_repr.digits import score_text
from rl_repr.remote import locate
from rl_repr.settings import documents


def train(
    recipe: options.Recipe,
    settings: options.Overrides = None,
    env: Annotated[
        str | None,
        typer.Option(
            help="Train on this environment, such as Pong, cartpole-swingup or module:Id."
        ),
    ] = None,
    out: options.RunOut = None,
    resume: options.Resume = False,
    preset: options.Preset = None,
    seed: options.Seed = None,
    steps: options.Steps = None,
    frames: options.Frames = None,
    envs: options.Envs = None,
    eval_every: Annotated[
        int | None, count("Evaluate every N steps as well as at the end.")
    ] = None,
    eval_episodes: Annotated[int | None, count("Play N episodes in each evaluation.")] = None,
    checkpoint_every: Annotated[
        int | None, count("Save a checkpoint every N steps. The default is to save by time.")
    ] = None,
    **placement: Any,
) -> Result:
    """Train an agent, score it, and write a run directory."""
    with head_start(placement):
        run = rl_cluster.train(
            recipe,
            env=env,
            out=out,
            resume=resume,
            preset=preset,
            seed=seed,
            steps=steps,
            frames=frames,
            envs=envs,
            eval_every=eval_every,
            eval_episodes=eval_episodes,
            checkpoint_every=checkpoint_every,
            settings=documents.parse_overrides(settings or []),
            **placement,
        )
    return finished(*run)


def resume(
    directory: options.RunPath,
    steps: Annotated[int | None, count("Change the budget of the whole run to N steps.")] = None,
    updates: Annotated[
        int | None, count("Change the budget of a pretraining to N updates.")
    ] = None,
    data: Annotated[
        str | None, typer.Option(help="Find a pretraining's dataset here, if it has moved.")
    ] = None,
    precision: Annotated[
        Precision | None, typer.Option(help="Continue in this precision instead of the run's own.")
    ] = None,
    new_renderer: Annotated[
        bool, typer.Option("--new-renderer", help="Choose DMControl's renderer again.")
    ] = False,
    allow_changed_code: options.AllowChangedCode = False,
    **placement: Any,
) -> Result:
    """Continue a run from its newest complete checkpoint."""
    with head_start(placement):
        run = rl_cluster.resume(
            directory,
            steps=steps,
            updates=updates,
            data=data,
            precision=precision,
            new_renderer=new_renderer,
            allow_changed_code=allow_changed_code,
            **placement,
        )
    return finished(*run)


def finished(directory: Path | str, summary: dict[str, Any]) -> Result:
    pretrained = f"Pretrained for {summary['updates']:,} updates."
    lines = [_score_line(summary["score"]) if summary["score"] else pretrained]
    if best := summary.get("best"):
        mean, path = score_text(best["score"]["mean"]), locate(directory) / best["checkpoint"]
        lines.append(f"Best evaluation: {mean} at step {best['steps']:,}, kept in {path}")
    lines.append(f"Run directory: {directory}")
    return Result(summary | {"directory": str(directory)}, lines)


def _score_line(score: dict[str, Any]) -> str:
    from rl_cluster.driver.evaluation import describe

    return f"Score: {describe(score)}"


def evaluate(
    directory: Annotated[
        str, typer.Argument(help="Score this run, or this checkpoint, such as RUN/best.")
    ],
    step: Annotated[int | None, count("Use the checkpoint of step N, not the newest.")] = None,
    episodes: Annotated[int | None, count("Play N episodes. The default is the run's.")] = None,
    seed: options.EpisodeSeed = None,
    video: Annotated[
        Path | None, typer.Option(help="Record the first episode in this .mp4, .webm or .gif file.")
    ] = None,
) -> Result:
    """Score a run's checkpoint."""
    score = rl_cluster.evaluate(directory, step=step, episodes=episodes, seed=seed, video=video)
    greedy = f"epsilon {score['epsilon']:g}, noise {'on' if score['noise'] else 'off'}"
    lines = [
        _score_line(score),
        f"Played by the {score['checkpoint']} checkpoint (step {score['steps']:,}), "
        f"{'sampled actions' if score['sampled'] else greedy}, seed {score['seed']}",
    ]
    if video is not None:
        first = score_text(score["returns"][0])
        lines.append(f"Video of the first game, which scored {first}: {video}")
    return Result(score, lines)


def recipes() -> Result:
    """List the recipes, the presets and the papers' sweeps."""
    from rl_repr.recipes.library import presets

    sweeps = {name: documents.read(file)["about"] for name, file in tables().items()}
    listing, lines = {"recipes": rl_cluster.recipes(), "presets": presets(), "sweeps": sweeps}, []
    for heading, entries in listing.items():
        lines += [f"{heading.title()}:", *(f"  {name:<16}{entries[name]}" for name in entries)]
    return Result(listing, lines)
