"""The `bench` command."""

from typing import Annotated, Any

import typer

import rl_cluster
from rl_cluster.benchmarking import PARTS
from rl_cluster.cli import options
from rl_cluster.cli.command import Result
from rl_repr.settings import documents

# The rows of each part, as a label and a format string for the part's results.
_ROWS = {
    "learner": {
        "on": "{device}, {threads} thread(s), {precision}, {path}",
        "updates/s": "{updates_per_second:,.2f}",
        "one update": "{update_ms:,.1f} ms for {batch_size} samples, {update_gflop:,.2f} GFLOP",
        "arithmetic": "{share_of_matmul:.0%} of {matmul_gflop_per_second:,.0f} GFLOP/s, "
        "the rate of fp32 matrix products",
        "peak memory": "{peak_bytes:,} bytes",
    },
    "replay": {
        "inserts/s": "{inserts_per_second:,.0f}, with {capacity:,} stored",
        "samples/s": "{samples_per_second:,.0f}",
        "one batch": "{batch_ms:,.2f} ms for {batch_size} samples, {batch_bytes:,} bytes",
    },
    "environment": {
        "steps/s": "{steps_per_second:,.0f}, or {frames_per_second:,.0f} frames",
        "acting": "{acting_ms:,.2f} ms a step",
        "with acting": "{collector_steps_per_second:,.0f} steps/s",
    },
    "end_to_end": {
        "on": "{runtime}, {collectors} collector(s), {shards} shard(s)",
        "steps/s": "{steps_per_second:,.1f}, or {frames_per_second:,.0f} frames",
        "updates/s": "{updates_per_second:,.2f}",
        "one round": "{round_ms:,.1f} ms",
    },
}


def bench(
    recipe: options.Recipe = "psrl",
    settings: options.Overrides = None,
    env: Annotated[
        str | None, typer.Option(help="Use this environment. The default is Breakout.")
    ] = None,
    preset: options.Preset = None,
    envs: options.Envs = None,
    part: Annotated[
        list[str] | None,
        typer.Option(help=f"Time only this one of {', '.join(PARTS)}. Repeat the flag for more."),
    ] = None,
    seconds: Annotated[float, typer.Option(help="Time each part for this long.")] = 10,
    **placement: Any,
) -> Result:
    """Measure the speed of a recipe's parts on this machine."""
    results = rl_cluster.bench(
        recipe,
        env=env,
        preset=preset,
        envs=envs,
        parts=part or (),
        seconds=seconds,
        settings=documents.parse_overrides(settings or []),
        **placement,
    )
    return Result(results, _table(results))


def _table(results: dict[str, Any]) -> list[str]:
    from rl_cluster.driver.bottleneck import describe

    machine = "{cpu}, {cores} core(s), torch {torch}".format_map(results["machine"])
    lines = ["{recipe} on {env}, {preset} preset".format_map(results)]
    lines.append(", ".join(filter(None, [results["machine"]["gpu"], machine])))
    for part in (part for part in _ROWS if part in results):
        lines += ["", part.replace("_", " ").capitalize()]
        lines += [
            f"  {name:<13}{row.format_map(results[part])}" for name, row in _ROWS[part].items()
        ]
        for phase, each in results[part].get("phase_update_ms", {}).items():
            lines.append(f"  {f'{phase} phase':<13}{each:,.1f} ms an update")
    for notice in results.get("learner", {}).get("notices", []):
        lines += ["", notice]
    if found := results.get("end_to_end", {}).get("bottleneck"):
        shares = ", ".join(f"{role} {share:.0%}" for role, share in found["shares"].items())
        lines += [f"  {'busy':<13}{shares}", "", describe(found)]
    return lines + [f"Skipped: the {part} part {why}." for part, why in results["skipped"].items()]
