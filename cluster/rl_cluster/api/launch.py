"""How every run starts: resolve, check, place, start. `train`, `resume` and sweeps all use it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from rl_cluster.api.check import check
from rl_cluster.api.resolve import NewRun, ResumedRun, resolve
from rl_cluster.api.start import start
from rl_cluster.driver.callbacks import Callbacks
from rl_cluster.driver.learner_setup import with_precision
from rl_cluster.driver.provenance import Provenance
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.loggers.processes import sending_metrics
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import Plan, make_plan
from rl_repr.agents.inheritance import inheritance
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec


class Run(NamedTuple):
    """A run that finished, or that a callback stopped: its directory and its `summary.json`."""

    directory: Path
    summary: dict[str, Any]


def launch(
    request: NewRun | ResumedRun,
    placement: Placement,
    callbacks: Callbacks | None = None,
    *,
    quiet: bool = False,
) -> Run:
    """Take a run to the end of its budget. Bad input is refused before any worker starts."""
    display = Display(quiet=quiet)
    with ExitStack() as cleanup:  # a resumed run's directory stays locked until this ends
        run = resolve(request, display, cleanup)
        if run.directory and run.finished:
            path, steps = run.directory.path, run.config.steps
            display.say(f"{path} has finished its {steps:,} steps. To train on, raise --steps.")
            with sending_metrics(placement, path, run.directory.metrics, display):
                return Run(path, run.summary.as_dict())
        spec, provenance = check(run, placement, display)
        inherited = None if run.saved else inheritance(run.config, spec)
        plan = place(run.config, spec, provenance, placement)
        path, summary = start(
            run, spec, provenance, inherited, plan, callbacks or Callbacks(), display, quiet=quiet
        )
    return Run(path, summary.as_dict())


def place(config: RunConfig, spec: EnvSpec, provenance: Provenance, placement: Placement) -> Plan:
    """Decide how many workers there are, and what each of them gets."""
    if not placement.joins_a_cluster:  # on a cluster, only the learner can see its own hardware
        config = with_precision(config, provenance.precision, placement.device)
    return make_plan(config, spec, placement)
