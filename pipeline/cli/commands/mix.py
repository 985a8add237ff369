from pathlib import Path

import click


@click.command("mix")
@click.argument("data_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--out", "output_directory", required=True, type=click.Path(file_okay=False, path_type=Path), metavar="DIRECTORY",
    help="Receives train.jsonl, validation.jsonl, test.jsonl and extra.jsonl.",
)  # fmt: skip
@click.option(
    "--hold-out", "held_out", multiple=True, metavar="COLLECTION",
    help="Put this collection in test, and remove what overlaps it from the other splits. Repeatable.",
)  # fmt: skip
@click.option("--seed", type=int, default=0, show_default=True, help="Determines the splits and the sampling.")
def command(data_directory: Path, output_directory: Path, held_out: tuple[str, ...], seed: int) -> None:
    """Build the claim models' training mix from the .tar.xz archives in DATA_DIRECTORY.

    docs/training-mix.md lists the archives and the collections.
    """
    from claimwatch.pipeline.datasets.claim_mix.builder import build_mix
    from claimwatch.pipeline.datasets.claim_mix.output import print_summary, write_mix

    mix = build_mix(data_directory, held_out, seed)
    write_mix(mix, output_directory)
    print_summary(mix)
