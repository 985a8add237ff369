"""`evaluate --alerts`, which reads the database instead of an archive."""

from typing import TYPE_CHECKING, Any, override

import click

from claimwatch.pipeline.cli.options import format_option
from claimwatch.pipeline.cli.task_alias import TaskAliasCommand

if TYPE_CHECKING:
    from claimwatch.pipeline.console.output import OutputFormat


@click.command()
@format_option
def _evaluate_alerts(output_format: OutputFormat) -> None:
    """Estimate the precision of alerts from the reviews of the sample that `alerts --dry-run` drew."""
    from claimwatch.infra.clients.postgres import connect_database
    from claimwatch.pipeline.alerts.backtest import PrecisionEstimate, estimate_precision
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.storage.sessions import prepare_database

    with prepare_database() as settings, connect_database(settings) as connection:
        estimates = estimate_precision(connection)
    write_rows(PrecisionEstimate._fields, estimates, output_format)
    log_progress("low and high bound a 95% interval.")
    if unreviewed_count := estimates[0].sampled - estimates[0].reviewed:
        log_progress(
            f"{unreviewed_count:,} sampled claims are unreviewed or undetermined. "
            "If they differ from the reviewed ones, the estimate is biased."
        )


class AlertsAliasCommand(TaskAliasCommand):
    """A command that delegates to `_evaluate_alerts` if its arguments include --alerts."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        help_text = "Take no PATH, and estimate the precision of alerts from their reviewed sample."
        self.params.append(click.Option(["--alerts"], is_flag=True, expose_value=False, help=help_text))

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--alerts" in args:
            remaining_args = [argument for argument in args if argument != "--alerts"]
            with _evaluate_alerts.make_context(f"{ctx.info_name} --alerts", remaining_args, ctx.parent) as context:
                _evaluate_alerts.invoke(context)
            ctx.exit()
        return super().parse_args(ctx, args)
