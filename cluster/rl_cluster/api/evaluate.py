"""`eval`: scoring a run's checkpoint."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from rl_actors import Evaluator
from rl_actors.renderer import prefer_renderer_of
from rl_cluster.driver.evaluation import play_episodes
from rl_cluster.faults.errors import Fault
from rl_cluster.monitoring.display import Display
from rl_cluster.runtimes.inline import inline_runtime
from rl_repr.envs import functions, inspect_env, rendering
from rl_repr.envs.group import Camera
from rl_repr.remote import local_path
from rl_repr.trained.saved_run import SavedRun


def evaluate(
    directory: str | Path,
    *,
    env: Callable[..., Any] | None = None,
    step: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run's checkpoint, in this process.

    With the defaults, which are the run's own, the result repeats the score in its summary.

    Args:
        directory: A run's, or one of its checkpoints', such as `RUN/best`.
        env: The function or class that the run trained on, if it cannot be imported.
        step: That of the checkpoint; by default the newest.
        video: An `.mp4`, `.webm` or `.gif` file to write of the first game.

    Returns:
        `mean`, `std` and `returns`, with the settings that they were measured under. If this
        machine lacks the run's renderer, also the `renderer` used and the `training_renderer`.
        If `env` is not the function that the run trained on, `env_changed` is True.
    """
    run = SavedRun(directory, {"eval.episodes": episodes, "seed": seed, "env.function": env}, step)
    config, weights = run.as_a_player().config, run.checkpoint.policy_weights()
    display, renderers = Display(quiet=quiet), {}
    code = run.checkpoint.state.get("provenance", {}).get("code", {})
    if changed := not functions.digests(config.env).items() <= code.items():
        display.warn(f"env= differs from the {config.env.id} that the run trained on.")
    trained = prefer_renderer_of(run.checkpoint)
    if trained and (here := rendering.in_use().get("renderer", trained)) != trained:
        renderers = {"renderer": here, "training_renderer": trained}
        display.warn(
            f"The run's renderer is {trained}, but this machine renders with {here}. Its pixels "
            "differ, so the score may too."
        )
    with _filming(video) as camera, inline_runtime() as runtime:
        evaluator = runtime.spawn("evaluator", Evaluator, config, inspect_env(config.env))
        try:
            for _ in play_episodes(evaluator, weights, run.steps, config, display, camera):
                pass
            score = evaluator.call("score").result()
        except Fault as fault:
            raise fault.error from fault.error.__cause__
        evaluator.kill()
    kind = "final" if run.finished else "unfinished"
    score |= {"checkpoint": "best" if "score" in run.checkpoint.state else kind, "steps": run.steps}
    score |= renderers | ({"env_changed": True} if changed else {})
    return score if video is None else score | {"video": str(video)}


def _filming(video: str | Path | None) -> AbstractContextManager[Camera | None]:
    if video is None:
        return nullcontext()
    from rl_repr.analysis.video import filming  # FFmpeg is slow to load

    return filming(local_path(video))
