"""Write the dashboards: `python deploy/grafana/generate.py [DIRECTORY]`."""

import sys
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models

SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="rl-repr-prometheus")
CHOSEN = 'run=~"$run"'


def now(metric: str, only: str = "") -> str:
    return f"rl_repr_{metric}{{{', '.join(filter(None, [CHOSEN, only]))}}}"


def rate(counter: str, window: str = "$__rate_interval") -> str:
    return f"rate({now(counter + '_total')}[{window}])"


def panel(kind: Any, title: str, about: str, unit: str, queries: dict[str, str]) -> Any:
    """`queries` are by legend. Only a time series shows the past, so no number outlives its run."""
    built = kind.Panel().title(title).description(about).unit(unit).datasource(SOURCE)
    for letter, (legend, expression) in zip("ABC", queries.items(), strict=False):
        query = prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(letter)
        built.with_target(query.range() if kind is timeseries else query.instant())
    if kind is timeseries:
        built.legend(common.VizLegendOptions().show_legend(True))
    else:
        built.reduce_options(common.ReduceDataOptions().calcs(["last"])).no_value("No run is live")
        built.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
    return built.span(8).height(8)


def graph(title: str, about: str, unit: str, queries: dict[str, str]) -> Any:
    return panel(timeseries, title, about, unit, queries)


def bars(title: str, about: str, queries: dict[str, str]) -> Any:
    shares = panel(bargauge, title, about, "percentunit", queries).min(0).max(1)
    return shares.orientation(kinds.VizOrientation.HORIZONTAL)


def board(name: str, rows: dict[str, list[Any]]) -> dashboard.Dashboard:
    runs = dashboard.QueryVariable("run").label("Run").datasource(SOURCE)
    runs.query("label_values(rl_repr_budget_steps, run)").multi(True)
    runs.include_all(True).all_value(".+").refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    built = dashboard.Dashboard(f"rl_repr: {name}").uid(f"rl-repr-{name}").tags(["rl-repr"])
    built.refresh("10s").time("now-1h", "now").with_variable(runs)
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading))
        for one in panels:
            built.with_panel(one)
    return built


def throughput() -> dict[str, list[Any]]:
    # A round waits for the slowest worker of a role, so that one stands for the role.
    busy = f"avg by (role) (max by (run, role) ({rate('work_seconds', '2m')}))"
    remedy = (
        "The role that works the most, over the chosen runs. Learner: a GPU, or more --threads. "
        "Collector: more --collectors. Shard: more --shards. Evaluator: evaluate less. "
        "Driver: save less often, or raise steps_per_round."
    )
    by_worker = "{{worker}} on {{node}}, {{run}}"
    return {
        "What is the bottleneck?": [
            panel(
                stat, "Busiest role", remedy, "percentunit", {"{{role}}": f"topk(1, {busy})"}
            ).text_mode(kinds.BigValueTextMode.VALUE_AND_NAME),
            bars(
                "Time at work, by role",
                "Of the last two minutes. With lag 0 roles take turns; lag=1 lets them overlap.",
                {"{{role}}": busy},
            ),
            graph(
                "Time spent waiting",
                "The worker that waits least holds up the others.",
                "percentunit",
                {by_worker: rate("wait_seconds")},
            ),
        ],
        "Rates": [
            graph("Steps a second", "Decisions.", "short", {"{{run}}": rate("steps")}),
            graph("Frames a second", "Emulator steps.", "short", {"{{run}}": rate("frames")}),
            graph("Updates a second", "Gradient steps.", "short", {"{{run}}": rate("updates")}),
            graph("Steps by collector", "A second.", "short", {by_worker: rate("collector_steps")}),
            graph(
                "Frames by node",
                "A second, over all its collectors.",
                "short",
                {"{{node}}": f"sum by (node) ({rate('collector_frames')})"},
            ),
            bars(
                "Progress",
                "Of the budget.",
                {"{{run}}": f"{now('reached_steps')} / {now('budget_steps')}"},
            ),
        ],
        "Health": [
            graph("Replay fill", "By shard.", "percentunit", {by_worker: now("replay_fill_ratio")}),
            graph(
                "Weight lag",
                "Versions by which collectors trail the learner.",
                "short",
                {"{{run}}": now("weight_lag_versions")},
            ),
            graph(
                "GPU memory", "Reserved by torch.", "bytes", {by_worker: now("gpu_memory_bytes")}
            ),
            graph("Restarts", "Faults outlived.", "short", {"{{run}}": now("restarts_total")}),
            graph(
                "Checkpoint age",
                "What a crash would cost.",
                "s",
                {"{{run}}": now("checkpoint_age_seconds")},
            ),
            graph(
                "Time since progress",
                "Since the latest round, or slice of evaluation.",
                "s",
                {"{{run}}": now("progress_age_seconds")},
            ),
        ],
    }


def learning() -> dict[str, list[Any]]:
    def named(title: str, about: str, metric: str, only: str) -> Any:
        return graph(title, about, "short", {"{{name}} {{run}}": now(metric, only)})

    trained, evaluated = (now("score", f'games="{games}"') for games in ("train", "eval"))
    return {
        "Scores": [
            graph("Training games", "Raw scores, while exploring.", "short", {"{{run}}": trained}),
            graph("Evaluations", "They need --eval-every.", "short", {"{{run}}": evaluated}),
            graph(
                "Training games, over seeds",
                "The mean of the live runs, which may be at different steps and settings.",
                "short",
                {"{{recipe}} {{env}}": f"avg by (recipe, env) ({trained})"},
            ),
        ],
        "Losses": [
            named("Total", "What is minimised.", "loss", 'name="loss/total"'),
            named("Parts", "The RL losses and each objective's.", "loss", 'name!="loss/total"'),
            named("Gradient norm", "Before clipping.", "diagnostic", 'name="gradient_norm"'),
        ],
        "Diagnostics": [
            named("Values", "Of the off-policy agents.", "diagnostic", 'name="q_value"'),
            named(
                "Representation",
                "A spread near 0 is a collapse; a photometric ratio of 1 or more is a dead flow.",
                "diagnostic",
                'name=~"latent_spread|(psrl|spr|curl|tempal|pretraining)/.*", name!~".*/updates"',
            ),
            named("Game length", "In decisions.", "diagnostic", 'name="train/game_steps"'),
        ],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "dashboards"
    for rows in (throughput, learning):
        built = board(rows.__name__, rows()).build()
        text = JSONEncoder(sort_keys=True, indent=1).encode(built)
        (folder / f"{rows.__name__}.json").write_text(text + "\n")
