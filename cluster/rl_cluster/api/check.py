"""The second step of a launch: checking the environment, the code and the renderer."""

from contextlib import closing

import torch

from rl_actors.renderer import check_renderer, prefer_renderer_of
from rl_cluster.api.resolve import Resolved, ResumedRun
from rl_cluster.driver.provenance import Provenance, code_of
from rl_cluster.faults.errors import Fault
from rl_cluster.faults.watch import PATIENCE
from rl_cluster.monitoring.display import Display
from rl_cluster.placement.flags import Placement
from rl_cluster.runtimes.inline import inline_runtime
from rl_repr.agents.registry import build_agent
from rl_repr.agents.trial import try_objectives
from rl_repr.config import RunConfig
from rl_repr.envs import EnvConfig, EnvSpec, inspect_env
from rl_repr.errors import ConfigError
from rl_repr.recipes.library import wrong_actions
from rl_repr.recipes.limits import check_image_size
from rl_repr.recipes.on_a_dataset import dataset_of


def check(run: Resolved, placement: Placement, display: Display) -> tuple[EnvSpec, Provenance]:
    """Return the environment's shapes, and the code, precision and renderer that must be used."""
    config, summary, saved = run.config, run.summary, run.saved
    asked = run.request if isinstance(run.request, ResumedRun) else None
    if asked and saved and not asked.new_renderer:
        prefer_renderer_of(saved)
    spec = checked_spec(config, placement.patience, resumed=asked is not None)
    if asked and saved:
        allowed = asked.allow_changed_code
        provenance = Provenance.resumed(
            asked.out, config, saved.state, summary, allow_changed_code=allowed, warn=display.warn
        )
        if asked.new_renderer and provenance.renderer:
            earlier = {"renderer": provenance.renderer, "steps": saved.state["steps"]}
            summary.earlier_renderers += [earlier]
            provenance.renderer = None
    else:
        config.agent.initial_weights(config, spec)  # this refuses wrong ones before workers start
        provenance = Provenance(code_of(config))
    if asked and asked.precision:
        provenance.precision = asked.precision
    if provenance.renderer and not placement.joins_a_cluster:
        check_renderer(provenance.renderer)
    return spec, provenance


def checked_spec(
    config: RunConfig, patience: float = PATIENCE, *, resumed: bool = False
) -> EnvSpec:
    """The environment's shapes, once they are found to suit the agent."""
    if config.data:
        (dataset := dataset_of(config)).verify()
        spec = dataset.spec
    else:
        spec = checked_env(config.env, patience, resumed=resumed)
    actions = spec.action_kind
    if actions not in config.agent.actions:
        if config.agent.type:
            raise ConfigError(
                f"{config.env.id} has {actions} actions, but {config.agent.type} declares only "
                f"{' and '.join(config.agent.actions)} ones. Name another environment or agent."
            )
        raise wrong_actions(config.recipe, config.env.id, actions)
    if config.users_classes or config.env.main == "grid":  # a grid may be too small for a loss
        with torch.random.fork_rng(devices=[]):
            in_fp32 = config.model_copy(update={"precision": "fp32"})
            try_objectives(build_agent(in_fp32, spec, torch.device("cpu")))
    return spec


def checked_env(config: EnvConfig, patience: float, *, resumed: bool = False) -> EnvSpec:
    """Open the environment. A user's is played briefly, under the deadline of any stuck call."""
    if not config.custom:
        return inspect_env(config)
    from rl_repr.envs.custom.dry_run import DryRun
    from rl_repr.envs.custom.env import GymEnv  # `bench` runs without Gymnasium

    with closing(GymEnv(config)) as env:
        if not resumed:
            for entry, _ in env.observations.images:
                check_image_size(config.id, entry.space.shape or ())
        with inline_runtime(patience) as runtime:
            try:
                runtime.spawn("dry run", DryRun, env).call("run").result()
            except Fault as fault:
                raise fault.error from fault.error.__cause__
        try:
            inspect_env(config)
        except ConfigError as error:
            raise ConfigError(
                f"{error}\nIt opens once, but not a second time, even in another process. A run "
                "evaluates beside its training games, so give each instance its own port, lock or "
                "files."
            ) from error
        return env.spec
