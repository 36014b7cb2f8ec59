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
from rl_cluster.faults.lost_output import forgiving_lost_output
from rl_cluster.monitoring.display import Display
from rl_cluster.monitoring.loggers.processes import sending_metrics
from rl_cluster.placement.flags import Placement
from rl_cluster.placement.plan import Plan, make_plan
from rl_repr.agents.inheritance import inheritance
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec


class Run(NamedTuple):
    """A run that finished, or that a callback stopped: its directory and its `summary.json`.

    The directory of a run in an object store is its URL.
    """

    directory: Path | str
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
    # A resumed run's directory stays locked until this ends.
    with forgiving_lost_output(), ExitStack() as cleanup:
        run = resolve(request, display, cleanup, placement.seconds_to_wait)
        url = run.copy and str(run.copy.place)
        if run.directory and run.finished:
            path, steps, unit = run.directory.path, run.config.steps, run.config.unit
            display.say(
                f"{url or path} has finished its {steps:,} {unit}. To train on, raise --{unit}."
            )
            with sending_metrics(placement, path, run.directory.metrics, display):
                return Run(url or path, run.summary.as_dict())
        spec, provenance = check(run, placement, display)
        inherited = None if run.saved else inheritance(run.config, spec)
        placement = provenance.keeping_its_rounding(placement, display.warn)
        plan = place(run.config, spec, provenance, placement)
        path, summary = start(
            run, spec, provenance, inherited, plan, callbacks or Callbacks(), display, quiet=quiet
        )
    return Run(url or path, summary.as_dict())


def place(config: RunConfig, spec: EnvSpec, provenance: Provenance, placement: Placement) -> Plan:
    """Decide how many workers there are, and what each of them gets."""
    if not placement.joins_a_cluster:  # on a cluster, only the learner can see its own hardware
        config = with_precision(config, provenance.precision, placement.device)
    return make_plan(config, spec, placement)
