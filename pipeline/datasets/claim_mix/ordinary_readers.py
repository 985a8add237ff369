"""Reads the unlabelled posts and replies that serve as non-rumours."""

import io
import json
from collections.abc import Iterator
from pathlib import PurePosixPath

import pyarrow.parquet

from claimwatch.pipeline.datasets.claim_mix.annotated_readers import get_pheme_group
from claimwatch.pipeline.datasets.claim_mix.data_directory import DataDirectory
from claimwatch.pipeline.datasets.claim_mix.examples import Example
from claimwatch.pipeline.datasets.claim_mix.repairs import remove_weibo_markup, repair_benchmark_tweet
from claimwatch.schemas.labels import NON_RUMOUR

_XLM_T_LANGUAGES = {
    "arabic": "ar", "english": "en", "french": "fr", "german": "de",
    "hindi": "hi", "italian": "it", "portuguese": "pt", "spanish": "es",
}  # fmt: skip


def read_feed(data: DataDirectory) -> Iterator[Example]:
    for _, line in data.read_lines("everyday", "bluesky-2026.txt"):
        yield Example(line, NON_RUMOUR, "en")


def read_news(data: DataDirectory) -> Iterator[Example]:
    for _, content in data.read_files("everyday", "nytimes-2026.parquet"):
        table = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read(["created_at", "text"], use_threads=False)
        for row in table.to_pylist():
            yield Example(row["text"] or "", NON_RUMOUR, "en", f"news:{str(row['created_at'])[:10]}")


def read_tweets(data: DataDirectory) -> Iterator[Example]:
    for path, line in data.read_lines("everyday", "xlm-t/*.txt"):
        yield Example(repair_benchmark_tweet(line), NON_RUMOUR, _XLM_T_LANGUAGES[PurePosixPath(path).stem])


def read_replies(data: DataDirectory) -> Iterator[Example]:
    for _, row in data.read_rows("stance-pairs", "debagreement/*.csv"):
        yield Example(row["body_child"], NON_RUMOUR, "en")
    for _, row in data.read_rows("stance-pairs", "subreddit-agreement/*.csv", encoding="cp1252"):
        yield Example(row["response_text"], NON_RUMOUR, "en")
    for _, line in data.read_lines("stance-pairs", "srq/stance_dataset.json"):
        yield Example(json.loads(line).get("response_text") or "", NON_RUMOUR, "en")
    for _, row in data.read_rows("stance-pairs", "rustance/dataset.csv", delimiter=";"):
        yield Example(row["Text"], NON_RUMOUR, "ru")
    for path, content in data.read_files("pheme9", "reactions/*.json"):
        tweet = json.loads(content)
        # Some threads repeat the claim among its replies, and some replies quote it.
        if tweet.get("lang") == "en" and tweet.get("in_reply_to_status_id") and tweet["text"].startswith("@"):
            yield Example(tweet["text"], NON_RUMOUR, "en", get_pheme_group(path), usage="training")
    for _, content in data.read_files("drweibo", "*.json"):
        comments = [comment["content"].partition("//")[0] for comment in json.loads(content)["comment"]]
        yield Example(remove_weibo_markup(max(comments[:10], key=len, default="")), NON_RUMOUR, "zh")
