"""The lines that a run prints when it starts."""

from collections.abc import Iterator

from rl_cluster.placement.plan import Plan
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.runs.summary import Summary


def announcement(config: RunConfig, spec: EnvSpec, plan: Plan, summary: Summary) -> Iterator[str]:
    placement = summary.placement
    budget = f"{config.steps:,} steps ({config.frames_in(config.steps):,} frames) "
    budget += f"from {config.envs} environment(s)"
    if config.data:
        budget = f"{config.steps:,} updates without rewards"
    yield (
        f"{config.recipe} on {config.env.id}, preset {config.preset}, seed {config.seed}: "
        f"{budget}, runtime {placement.runtime}"
    )
    if config.env.observation != "pixels" or "left out" in spec.description:
        yield f"  observations: {spec.description or config.env.observation}"
    for role, found in placement.roles.items():
        if found.device:
            precision = f", {found.precision}" if found.precision else ""
            path = f", {found.path}" if found.path != "eager" else ""
            node = f", on {found.host}" if plan.placement.address else ""
            hardware = f"{found.device}, {found.threads} thread(s)"
            draws = f", {found.renderer} by {found.backend}" if found.renderer else ""
            yield f"  {role}: {hardware}{precision}{path}{draws}{node}"
    size = f"{plan.replay_bytes / 1e9:,.3g} GB"
    if config.data:
        frames = "×".join(map(str, spec.frame_shape))
        part = ", without its test games" * config.data.hold_out
        yield f"  dataset: {config.data.path}{part}, as {frames} frames, up to {size} at a time"
    else:
        yield f"  replay: {len(plan.shard_envs)} shard(s), up to {size} within this budget"
    yield f"  metrics: {placement.metrics}"
    if summary.departures and not config.data:
        listed = ", ".join(f"{key}={value}" for key, value in summary.departures.items())
        yield f"  departures from the paper: {listed}"
    if not config.updates_by(config.steps):
        wait = config.round_size if config.agent.sampling == "rollouts" else 1
        yield (
            "  The policy will learn nothing: its first update needs "
            f"{config.warmup_steps + wait:,} steps or more."
        )
