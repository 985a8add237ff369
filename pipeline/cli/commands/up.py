import click

from claimwatch.pipeline.cli.options import model_option


@click.command("up")
@click.option("--no-workers", is_flag=True, help="Run only Kafka and Postgres.")
@model_option
def command(no_workers: bool, model: str | None) -> None:
    """Run the local stack and the workers in the foreground, until Ctrl-C. The data is kept."""
    from claimwatch.infra.clients.postgres import format_database_address
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.runtime.lifecycle import install_stop_handlers
    from claimwatch.pipeline.runtime.subprocesses import start_pipeline

    with start_pipeline(with_workers=not no_workers, model=model) as (settings, _, workers):
        stop_event = install_stop_handlers()
        log_progress(f"Kafka:    {settings.kafka}")
        log_progress(f"Postgres: {format_database_address(settings)}")
        log_progress("Ready. Ctrl-C stops it.")
        while not stop_event.wait(0.2):
            workers.check_running()
