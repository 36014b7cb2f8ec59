"""The command line's verbs as functions."""

from rl_cluster.api.evaluation import evaluate
from rl_cluster.api.overview import status, stop
from rl_cluster.api.reporting import report
from rl_cluster.api.resuming import resume
from rl_cluster.api.showing import export, plot
from rl_cluster.api.training import Run, train
from rl_cluster.benchmarking import bench
from rl_cluster.sweeps.sweeping import sweep
from rl_repr.recipes.library import recipes

__all__ = [
    "Run",
    "bench",
    "evaluate",
    "export",
    "plot",
    "recipes",
    "report",
    "resume",
    "status",
    "stop",
    "sweep",
    "train",
]
