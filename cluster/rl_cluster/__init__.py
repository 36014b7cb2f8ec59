"""The command line's verbs as functions."""

from rl_cluster.benchmarking import bench
from rl_cluster.evaluation import evaluate
from rl_cluster.overview import status, stop
from rl_cluster.reporting import report
from rl_cluster.resuming import resume
from rl_cluster.showing import export, plot
from rl_cluster.sweeps.sweeping import sweep
from rl_cluster.training import Run, train
from rl_repr.recipes import recipes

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
