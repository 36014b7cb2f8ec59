"""The `rl-repr` command."""

import errno
import json
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

import rl_cluster
from rl_cluster.evaluation import describe
from rl_cluster.watch import PATIENCE
from rl_repr.errors import BadData, ConfigError, Diverged
from rl_repr.hardware import Device
from rl_repr.recipes import documents, presets

app = typer.Typer(
    help="Reinforcement learning from pixels, with self-supervised representations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _whole_number(text: str | int) -> int:
    """Flags take numbers as settings do: `1e5` and `100_000` too."""
    try:
        value = documents.parse(str(text), "It")
        return TypeAdapter(int).validate_python(str(value) if isinstance(value, bool) else value)
    except (ConfigError, ValidationError):
        raise typer.BadParameter(f"{text!r} is not a whole number.") from None


def _count(help_text: str) -> Any:
    return typer.Option(parser=_whole_number, metavar="N", help=help_text)


Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Collectors = Annotated[int | None, _count("Collector actors [default: one a core].")]
Shards = Annotated[int, _count("Replay shards; at most one an environment is used.")]
Inline = Annotated[bool, typer.Option("--inline", help="One process, without Ray.")]
Address = Annotated[str | None, typer.Option(help="Join this Ray cluster.")]
LearnerDevice = Annotated[Device, typer.Option(help="The learner's device.")]
Threads = Annotated[int | None, _count("The learner's threads [default: its cores].")]
Patience = Annotated[
    float, typer.Option(metavar="SECONDS", help="A worker silent this long is frozen.")
]


@app.command()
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
    preset: Annotated[
        str | None, typer.Option(help="paper (default), scale, cpu or smoke.")
    ] = None,
    seed: Annotated[int | None, _count("Seeds everything [default: 0].")] = None,
    steps: Annotated[int | None, _count("The budget in decisions, over all environments.")] = None,
    frames: Annotated[int | None, _count("The budget in emulator or simulator steps.")] = None,
    envs: Annotated[int | None, _count("Training environments.")] = None,
    eval_every: Annotated[int | None, _count("Also evaluate every N steps.")] = None,
    eval_episodes: Annotated[int | None, _count("Whole games per evaluation.")] = None,
    checkpoint_every: Annotated[
        int | None, _count("Save every N steps [default: by time].")
    ] = None,
    collectors: Collectors = None,
    shards: Shards = 1,
    inline: Inline = False,
    address: Address = None,
    device: LearnerDevice = "auto",
    threads: Threads = None,
    patience: Patience = PATIENCE,
    as_json: Json = False,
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
            collectors=collectors,
            shards=shards,
            inline=inline,
            address=address,
            device=device,
            threads=threads,
            patience=patience,
        )
    _print_run(run, as_json=as_json)


@app.command()
def resume(
    directory: Annotated[Path, typer.Argument(help="A run directory.")],
    steps: Annotated[int | None, _count("A new budget for the whole run.")] = None,
    collectors: Collectors = None,
    shards: Shards = 1,
    inline: Inline = False,
    address: Address = None,
    device: LearnerDevice = "auto",
    threads: Threads = None,
    patience: Patience = PATIENCE,
    as_json: Json = False,
) -> None:
    """Go on with a run from its newest whole checkpoint, on any placement."""
    with redirect_stdout(sys.stderr):
        run = rl_cluster.resume(
            directory,
            steps=steps,
            collectors=collectors,
            shards=shards,
            inline=inline,
            address=address,
            device=device,
            threads=threads,
            patience=patience,
        )
    _print_run(run, as_json=as_json)


def _print_run(run: rl_cluster.Run, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(run.summary | {"directory": str(run.directory)}))
    else:
        print(f"Score: {describe(run.summary['score'])}\nRun directory: {run.directory}")


@app.command("eval")
def evaluate(
    directory: Annotated[Path, typer.Argument(help="A run directory.")],
    episodes: Annotated[int | None, _count("Whole games [default: the run's].")] = None,
    seed: Annotated[int | None, _count("Seeds the games [default: the run's].")] = None,
    as_json: Json = False,
) -> None:
    """Score a run's newest checkpoint."""
    with redirect_stdout(sys.stderr):
        score = rl_cluster.evaluate(directory, episodes=episodes, seed=seed)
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


@app.command()
def recipes(as_json: Json = False) -> None:
    """List the recipes and the presets."""
    listing = {"recipes": rl_cluster.recipes(), "presets": presets()}
    if as_json:
        print(json.dumps(listing))
        return
    for heading, entries in listing.items():
        print(f"{heading.title()}:")
        for name, about in entries.items():
            print(f"  {name:<11}{about}")


def main() -> None:
    """Exit 2 for bad input, 1 for a failure, and 130 or 143 after Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="rl-repr")
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (BadData, Diverged, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(f"Error: {error}")
