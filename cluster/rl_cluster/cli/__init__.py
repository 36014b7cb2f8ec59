"""The `rl-repr` command. Nothing here imports torch or Ray until a command needs it."""

import typer

from rl_cluster.cli import bench, many_runs, one_run, representations, results
from rl_cluster.cli.command import as_command
from rl_cluster.cli.output import own_standard_output
from rl_cluster.faults.exit_status import reporting_errors

app = typer.Typer(
    help="Train reinforcement learning agents from pixels, with self-supervised representations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(as_command(one_run.train))
app.command()(as_command(one_run.resume))
app.command("eval")(as_command(one_run.evaluate))
app.command()(as_command(one_run.recipes))
app.command()(as_command(representations.collect, representations.COLLECTORS_FLAGS))
app.command()(as_command(representations.pretrain))
app.command()(as_command(representations.probe))
app.command()(as_command(results.report))
app.command()(as_command(results.plot))
app.command()(as_command(results.export))
app.command()(as_command(many_runs.sweep))
app.command()(as_command(many_runs.status))
app.command()(as_command(many_runs.stop))
app.command()(as_command(bench.bench))


def main() -> None:
    with reporting_errors(), own_standard_output():
        app(prog_name="rl-repr")
