"""`export`: a run's policy as an ONNX file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_repr.files import output_file
from rl_repr.trained.saved_run import SavedRun


def export(
    directory: str | Path, *, env: Callable[..., Any] | None = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Write a run's policy as ONNX, and check that it takes the same actions under onnxruntime.

    Args:
        env: The function or class that the run trained on, if it cannot be imported.
        out: An `.onnx` file, or a folder; by default the run's.

    Returns:
        The `file`, the checkpoint's `steps`, the shapes of the graph's `inputs` and `outputs`, and
        the number of steps that were `checked`.
    """
    from rl_repr.trained import onnx_graph  # a host that only trains need not have ONNX

    run = SavedRun(directory, {"env.function": env})
    file = output_file(out or run.folder, "policy.onnx")
    return {"file": str(file), "steps": run.steps} | onnx_graph.export(run, file)
