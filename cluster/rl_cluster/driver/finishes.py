"""Keeping what a run has reached when it goes on: its scores, and their checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_learner.checkpoint import CHECKPOINTS, Checkpoint, newest_first
from rl_repr.errors import ConfigError
from rl_repr.runs.checkpoint_names import steps_of
from rl_repr.settings.documents import flatten

_OF_A_FINISH = ["steps", "frames", "updates", "score", "weights_sha256", "departures"]
_OF_A_FINISH += ["restarts", "resumes", "earlier_learners", "code", "code_from", "code_changes"]


def check_checkpoints_remain(directory: Path, summary: Mapping[str, Any]) -> None:
    """Without them a run would train again, and write over its metrics and its score."""
    folder, metrics = directory / CHECKPOINTS, directory / "metrics.jsonl"
    if not (present := newest_first(folder)):
        if summary.get("steps") or (metrics.is_file() and metrics.stat().st_size):
            raise ConfigError(
                f"{directory} has trained, but {folder} holds no checkpoint to go on from. Copy "
                "its checkpoints back, or train anew in another directory."
            )
        return
    finished = summary["steps"] if summary.get("status") == "finished" else 0
    finished = max([finished, *finished_at(summary)])
    if max(map(steps_of, [*present, *folder.glob("damaged-step-*")])) < finished:
        raise ConfigError(
            f"{directory} finished at step {finished:,}, but that checkpoint is gone, and going "
            f"on from {present[0].name} would replace its score. Copy it back; or copy "
            f"{present[0]} into another directory's {CHECKPOINTS} folder, and resume that."
        )


def finished_at(summary: Mapping[str, Any]) -> list[int]:
    """The steps of the run's earlier finishes, whose checkpoints are never pruned."""
    return [finish["steps"] for finish in summary.get("earlier_finishes", [])]


def finish_of(summary: Mapping[str, Any], saved: Checkpoint) -> dict[str, Any]:
    """All that a report needs of a finished run which is about to go on.

    The settings are the checkpoint's, since `config.yaml` may hold the next budget already.
    """
    settings = flatten(saved.state["settings"])
    settings |= {"steps": summary["steps"], "eval.episodes": summary["score"]["episodes"]}
    kept = {key: summary[key] for key in _OF_A_FINISH if key in summary}
    if learner := summary.get("placement", {}).get("roles", {}).get("learner"):
        learner = {key: learner[key] for key in ("device", "precision")}
        kept["placement"] = {"roles": {"learner": learner}}
    return kept | {"settings": settings}
