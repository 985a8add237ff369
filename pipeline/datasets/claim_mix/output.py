"""Writes the mix as JSON Lines in the custom post format, and prints its counts."""

import hashlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from claimwatch.pipeline.console.output import format_json_line, write_rows
from claimwatch.pipeline.datasets.claim_mix.balancing import compute_length_auc
from claimwatch.pipeline.datasets.claim_mix.builder import Mix
from claimwatch.pipeline.datasets.claim_mix.examples import Example
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR

CREATED_AT = "2020-01-01T00:00:00Z"
"""A constant, because the real dates predict the label in several collections."""


def write_mix(mix: Mix, output_directory: Path) -> None:
    """Write `SPLIT.jsonl` for each split. Each file is replaced atomically."""
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for split, examples in mix.items():
            temporary_path = output_directory / f".{split}.jsonl.tmp"
            with temporary_path.open("w", encoding="utf-8") as stream:
                stream.writelines(f"{_format_post(example)}\n" for example in examples)
            temporary_path.replace(output_directory / f"{split}.jsonl")
    except OSError as error:
        raise ClaimwatchError(f"Cannot write the mix to {output_directory}: {error.strerror}.") from error


def print_summary(mix: Mix) -> None:
    print("Each cell is rumours / non-rumours. Length AUC is that of text length alone, in train.\n")
    _print_counts(mix, "collection", lambda example: example.collection)
    print()
    _print_counts(mix, "language", lambda example: example.lang)


def _format_post(example: Example) -> str:
    return format_json_line(
        {
            "id": f"{example.collection}-{hashlib.blake2b(example.key.encode(), digest_size=8).hexdigest()}",
            "parent_id": None,
            "created_at": CREATED_AT,
            "text": example.text,
            "label": example.label,
            "lang": example.lang,
            "community": example.collection,
        }
    )


def _print_counts(mix: Mix, column: str, get_value: Callable[[Example], str]) -> None:
    values = sorted({get_value(example) for examples in mix.values() for example in examples})
    rows = [
        _summarize_mix(
            value, {split: [e for e in examples if get_value(e) == value] for split, examples in mix.items()}
        )
        for value in values
    ]
    write_rows([column, *mix, "length AUC"], [*rows, _summarize_mix("total", mix)], "table")


def _summarize_mix(row_name: str, mix: Mix) -> list[object]:
    label_counts = [Counter(example.label for example in examples) for examples in mix.values()]
    cells = [f"{counts[RUMOUR]:>6,} / {counts[NON_RUMOUR]:>6,}" for counts in label_counts]
    return [row_name, *cells, compute_length_auc(mix["train"])]
