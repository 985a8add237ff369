"""Reads the model-written posts, which are synthetic and only ever used for training."""

from collections.abc import Iterator
from pathlib import Path

from claimwatch.pipeline.datasets.claim_mix.examples import Example
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR

WRITTEN_POSTS_DIRECTORY = Path(__file__).with_name("model_written")

_RUMOUR_KINDS = (
    "health-hoax", "scam", "death-hoax", "disaster-hoax", "voting-hoax",
    "conspiracy", "political-claim", "miscaptioned", "hearsay",
)  # fmt: skip
_NON_RUMOUR_KINDS = ("news", "debunk", "joke", "opinion", "chatter", "notice")
_LABELS_BY_KIND = dict.fromkeys(_RUMOUR_KINDS, RUMOUR) | dict.fromkeys(_NON_RUMOUR_KINDS, NON_RUMOUR)


def read_written_posts(directory: Path) -> Iterator[Example]:
    """Yield the posts of each `LANG-N.tsv` in `directory`."""
    for path in sorted(directory.glob("*.tsv")):
        for line_number, line in enumerate(path.read_text(encoding="utf-8").split("\n"), start=1):
            if line in ("", "kind\ttext"):
                continue
            kind, _, text = line.partition("\t")
            if kind not in _LABELS_BY_KIND or not text:
                raise ClaimwatchError(f"{path}, line {line_number}: expected a known kind, a tab and a text: {line!r}.")
            yield Example(text, _LABELS_BY_KIND[kind], path.stem.partition("-")[0], usage="training")
