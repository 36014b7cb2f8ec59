"""`eval`: scoring weights, during a run or from its directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_actors import Evaluator
from rl_cluster.display import Display
from rl_cluster.runtimes.base import Fault, Worker
from rl_cluster.runtimes.inline import inline_runtime
from rl_learner.checkpoint import CHECKPOINTS, load_newest
from rl_repr.config import Config
from rl_repr.envs import inspect_env
from rl_repr.recipes import schema
from rl_repr.recipes.documents import flatten, nest
from rl_repr.weights import Weights


def evaluate(
    directory: str | Path,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run's newest checkpoint, in this process.

    With the defaults, which are the run's own, the result repeats the score in its summary.

    Returns:
        `mean`, `std` and `returns`, with the settings that they were measured under.
    """
    checkpoint = load_newest(Path(directory, CHECKPOINTS))
    flags = {"eval.episodes": episodes, "seed": seed}
    given = {key: value for key, value in flags.items() if value is not None}
    # The policy needs no objective, so a user's own need not be at hand.
    config = schema.validate(
        nest([flatten(checkpoint.state["settings"]), given]) | {"objectives": {}}
    )
    with inline_runtime() as runtime:
        evaluator = runtime.spawn("evaluator", Evaluator, config, inspect_env(config.env))
        try:
            score = play_games(evaluator, checkpoint.policy_weights(), config, Display(quiet=quiet))
        except Fault as fault:
            raise fault.error from fault.error.__cause__
        evaluator.kill()
    steps = checkpoint.state["steps"]
    return score | {
        "checkpoint": "final" if steps == config.steps else "unfinished",
        "steps": steps,
    }


def play_games(
    evaluator: Worker,
    weights: Weights,
    config: Config,
    display: Display,
    between_slices: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """One whole evaluation, with its progress."""
    episodes, over = config.eval.episodes, 0
    evaluator.call("start", weights, episodes, config.seed).result()
    with display.bar("evaluate", episodes, "games") as bar:
        while over < episodes:
            over = evaluator.call("play").result()
            bar.show(over)
            between_slices()
    return evaluator.call("score").result()


def describe(score: dict[str, Any]) -> str:
    """A score in one line."""
    text = f"{score['mean']:,.1f} ± {score['std']:,.1f} over {score['episodes']} game(s)"
    return f"{text}, {score['capped']} stopped at the frame cap" if score["capped"] else text
