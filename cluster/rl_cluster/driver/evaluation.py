"""Playing an evaluation's episodes, during a run or from its directory."""

from collections.abc import Iterator
from typing import Any

from rl_cluster.monitoring.display import Display
from rl_cluster.runtimes.base import Worker
from rl_repr.config import RunConfig
from rl_repr.digits import score_text
from rl_repr.envs.group import Camera
from rl_repr.experience import Weights
from rl_repr.runs.metrics import printable


def play_episodes(
    evaluator: Worker,
    weights: Weights,
    steps: int,
    config: RunConfig,
    display: Display,
    camera: Camera | None = None,
) -> Iterator[None]:
    """Yield now and then, so that the caller can stop. Ask the evaluator for its `score` after."""
    episodes, over = config.eval.episodes, 0
    evaluator.call("start", weights, steps, episodes, config.seed, camera).result()
    with display.bar("evaluate", episodes, "games") as bar:
        while over < episodes:
            over = evaluator.call("play").result()
            bar.show(over)
            yield


def describe(score: dict[str, Any]) -> str:
    """A score in one line."""
    text = f"{score_text(score['mean'], score['std'])} over {score['episodes']} game(s)"
    if score["capped"]:
        text += f", {score['capped']} stopped at the frame cap"
    means = [f"{printable(name)} {score_text(x)}" for name, x in score.get("info", {}).items()]
    return f"{text}; {', '.join(means)}" if means else text
