import os
import threading

import click


@click.command("stories")
@click.option("--child", "is_child", is_flag=True, hidden=True)
def command(is_child: bool) -> None:
    """Group the claims that say the same thing, into the table claim_stories. `serve` does this continuously."""
    from claimwatch.infra.clients.postgres import connect_database
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.runtime.lifecycle import configure_logging, install_stop_handlers
    from claimwatch.pipeline.storage.sessions import prepare_database

    stop_event = install_stop_handlers(is_child=True) if is_child else threading.Event()
    os.nice(10)  # Yield the CPU to the pipeline, from the slow import below onwards.
    from claimwatch.pipeline.enrichment.stories import StoryClusterer, count_stories

    with prepare_database() as settings:
        if is_child:
            configure_logging(as_json=False, quiet=True)
            StoryClusterer(settings).run_until_stopped(stop_event)
            return
        new_count = StoryClusterer(settings).cluster_pending_claims(stop_event)
        with connect_database(settings) as connection:
            story_count, claim_count = count_stories(connection)
        log_progress(
            f"Grouped {new_count:,} new claims. In all, {claim_count:,} claims are in {story_count:,} stories."
        )
