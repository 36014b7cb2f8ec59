"""The commands of `rl-repr` as Python functions.

Each is imported on first use. Every Ray worker imports this package, and most commands need torch,
which takes seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rl_cluster.api.collect import collect as collect
    from rl_cluster.api.evaluate import evaluate as evaluate
    from rl_cluster.api.export import export as export
    from rl_cluster.api.launch import Run as Run
    from rl_cluster.api.overview import status as status
    from rl_cluster.api.overview import stop as stop
    from rl_cluster.api.plot import plot as plot
    from rl_cluster.api.pretrain import pretrain as pretrain
    from rl_cluster.api.probe import probe as probe
    from rl_cluster.api.report import report as report
    from rl_cluster.api.resume import resume as resume
    from rl_cluster.api.train import train as train
    from rl_cluster.benchmarking.bench import bench as bench
    from rl_cluster.driver.callbacks import Event as Event
    from rl_cluster.sweeps.sweep import sweep as sweep
    from rl_repr.recipes.library import recipes as recipes
else:
    _MODULES = {
        "Event": "rl_cluster.driver.callbacks",
        "Run": "rl_cluster.api.launch",
        "bench": "rl_cluster.benchmarking.bench",
        "collect": "rl_cluster.api.collect",
        "evaluate": "rl_cluster.api.evaluate",
        "export": "rl_cluster.api.export",
        "plot": "rl_cluster.api.plot",
        "pretrain": "rl_cluster.api.pretrain",
        "probe": "rl_cluster.api.probe",
        "recipes": "rl_repr.recipes.library",
        "report": "rl_cluster.api.report",
        "resume": "rl_cluster.api.resume",
        "status": "rl_cluster.api.overview",
        "stop": "rl_cluster.api.overview",
        "sweep": "rl_cluster.sweeps.sweep",
        "train": "rl_cluster.api.train",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted([*globals(), *__all__])
