"""The `bench` command."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

import rl_cluster
from rl_cluster.benchmarking import PARTS
from rl_cluster.cli.options import Json, Preset, count, with_placement
from rl_cluster.driver.bottleneck import describe
from rl_repr.settings import documents

app = typer.Typer()

# Each part's rows: a label, and a format for the part's results.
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


@app.command()
@with_placement
def bench(
    recipe: Annotated[str, typer.Argument(help="A recipe's name, or a YAML file.")] = "psrl",
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as precision=fp32."),
    ] = None,
    env: Annotated[str | None, typer.Option(help="As for train [default: Breakout].")] = None,
    preset: Preset = None,
    envs: Annotated[int | None, count("Training environments.")] = None,
    part: Annotated[
        list[str] | None, typer.Option(help=f"{', '.join(PARTS)}; may be repeated [default: all].")
    ] = None,
    seconds: Annotated[float, typer.Option(help="For which each part is timed.")] = 10,
    as_json: Json = False,
    **placement: Any,
) -> None:
    """Measure a recipe's learner, replay, environment and whole loop on this machine."""
    with redirect_stdout(sys.stderr):  # environments may print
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
    print(json.dumps(results) if as_json else "\n".join(_table(results)))


def _table(results: dict[str, Any]) -> list[str]:
    machine = "{cpu}, {cores} core(s), torch {torch}".format_map(results["machine"])
    lines = ["{recipe} on {env}, {preset} preset".format_map(results)]
    lines.append(", ".join(filter(None, [results["machine"]["gpu"], machine])))
    for part in (part for part in _ROWS if part in results):
        lines += ["", part.replace("_", " ").capitalize()]
        lines += [
            f"  {name:<13}{row.format_map(results[part])}" for name, row in _ROWS[part].items()
        ]
    for notice in results.get("learner", {}).get("notices", []):
        lines += ["", notice]
    if found := results.get("end_to_end", {}).get("bottleneck"):
        shares = ", ".join(f"{role} {share:.0%}" for role, share in found["shares"].items())
        lines += [f"  {'busy':<13}{shares}", "", describe(found)]
    return lines + [f"Skipped: the {part} part {why}." for part, why in results["skipped"].items()]
