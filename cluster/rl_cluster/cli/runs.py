"""The commands for one run: `train`, `resume` and `eval`; and `recipes`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import rl_cluster
from rl_cluster.api.evaluation import describe
from rl_cluster.cli.options import (
    AllowChangedCode,
    Frames,
    Json,
    Preset,
    RunPath,
    Steps,
    count,
    with_placement,
)
from rl_cluster.sweeps.grid import tables
from rl_repr.compute.hardware import Precision
from rl_repr.digits import score_text
from rl_repr.recipes.library import presets
from rl_repr.settings import documents

app = typer.Typer()


@app.command()
@with_placement
def train(
    recipe: Annotated[str, typer.Argument(help="A recipe's name, or a YAML file.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as agent.batch_size=16."),
    ] = None,
    env: Annotated[
        str | None, typer.Option(help="Such as Pong, cartpole-swingup, Catch or module:Id.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new directory [default: in runs/].")] = None,
    preset: Preset = None,
    seed: Annotated[int | None, count("Seeds everything [default: 0].")] = None,
    steps: Steps = None,
    frames: Frames = None,
    envs: Annotated[int | None, count("Training environments.")] = None,
    eval_every: Annotated[int | None, count("Also evaluate every N steps.")] = None,
    eval_episodes: Annotated[int | None, count("Whole games per evaluation.")] = None,
    checkpoint_every: Annotated[int | None, count("Save every N steps [default: by time].")] = None,
    as_json: Json = False,
    **placement: Any,
) -> None:
    """Train an agent, score it, and write a run directory."""
    with redirect_stdout(sys.stderr):  # environments may print
        run = rl_cluster.train(
            recipe,
            env=env,
            out=out,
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
    _print_run(run, as_json=as_json)


@app.command()
@with_placement
def resume(
    directory: RunPath,
    steps: Annotated[int | None, count("A new budget for the whole run.")] = None,
    precision: Annotated[
        Precision | None, typer.Option(help="The learner's, from here on [default: the run's].")
    ] = None,
    new_renderer: Annotated[
        bool, typer.Option("--new-renderer", help="Choose DMControl's renderer anew.")
    ] = False,
    allow_changed_code: AllowChangedCode = False,
    as_json: Json = False,
    **placement: Any,
) -> None:
    """Go on with a run from its newest whole checkpoint, on any placement."""
    with redirect_stdout(sys.stderr):
        run = rl_cluster.resume(
            directory,
            steps=steps,
            precision=precision,
            new_renderer=new_renderer,
            allow_changed_code=allow_changed_code,
            **placement,
        )
    _print_run(run, as_json=as_json)


def _print_run(run: rl_cluster.Run, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(run.summary | {"directory": str(run.directory)}))
    else:
        print(f"Score: {describe(run.summary['score'])}\nRun directory: {run.directory}")


@app.command("eval")
def evaluate(
    directory: Annotated[Path, typer.Argument(help="A run's directory, or a checkpoint's.")],
    step: Annotated[int | None, count("The checkpoint's step [default: the newest].")] = None,
    episodes: Annotated[int | None, count("Whole games [default: the run's].")] = None,
    seed: Annotated[int | None, count("Seeds the games [default: the run's].")] = None,
    video: Annotated[
        Path | None, typer.Option(help="Film the first game, as .mp4, .webm or .gif.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a run's checkpoint."""
    with redirect_stdout(sys.stderr):
        score = rl_cluster.evaluate(directory, step=step, episodes=episodes, seed=seed, video=video)
    if as_json:
        print(json.dumps(score))
    else:
        noise = "on" if score["noise"] else "off"
        greedy = f"epsilon {score['epsilon']:g}, noise {noise}"
        print(
            f"Score: {describe(score)}\nPlayed by the {score['checkpoint']} checkpoint "
            f"(step {score['steps']:,}), {'sampled actions' if score['sampled'] else greedy}, "
            f"seed {score['seed']}"
        )
        if video is not None:
            first = score_text(score["returns"][0])
            print(f"Video of the first game, which scored {first}: {video}")


@app.command()
def recipes(as_json: Json = False) -> None:
    """List the recipes, the presets and the papers' sweeps."""
    listing = {"recipes": rl_cluster.recipes(), "presets": presets()}
    listing["sweeps"] = {name: documents.read(file)["about"] for name, file in tables().items()}
    if as_json:
        print(json.dumps(listing))
        return
    for heading, entries in listing.items():
        print(f"{heading.title()}:")
        for name, about in entries.items():
            print(f"  {name:<16}{about}")
