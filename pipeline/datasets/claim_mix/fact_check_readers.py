"""Reads the collections of posts and claims that fact-checkers took up."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from claimwatch.models.text.claim_text import normalize_claim
from claimwatch.pipeline.datasets.claim_mix.data_directory import DataDirectory
from claimwatch.pipeline.datasets.claim_mix.examples import (
    Example,
    Usage,
    compute_article_key,
    compute_hash,
    compute_text_key,
)
from claimwatch.pipeline.datasets.claim_mix.headlines import label_headline
from claimwatch.pipeline.datasets.claim_mix.repairs import repair_checkthat_post
from claimwatch.pipeline.datasets.claim_mix.text_rules import contains_claim, correct_language
from claimwatch.schemas.labels import RUMOUR

_CHECKTHAT_LANGUAGES = {
    "ara": "ar", "deu": "de", "eng": "en", "fra": "fr", "msa": "id", "pol": "pl", "por": "pt", "spa": "es", "tha": "th",
}  # fmt: skip
_NORMALIZED_CLAIM_FRACTION = 0.3


def read_checkthat2025(data: DataDirectory) -> Iterator[Example]:
    for path, row in data.read_rows("checkthat2025-task2", "*.csv"):
        code = path.removesuffix(".csv").rpartition("-")[2]
        lang = _CHECKTHAT_LANGUAGES.get(code, code)
        post, claim = normalize_claim(repair_checkthat_post(row["post"])), normalize_claim(row["normalized claim"])
        group = compute_text_key(claim)
        usage: Usage = "any" if contains_claim(post, claim) else "evaluation"
        yield Example(post, RUMOUR, correct_language(post, lang), group, usage=usage)
        if usage == "evaluation" or compute_hash(0, "claim", group) < _NORMALIZED_CLAIM_FRACTION:
            yield Example(claim, RUMOUR, correct_language(claim, lang), group, usage="training")


def read_snopes_tweets(data: DataDirectory) -> Iterator[Example]:
    archive = "checkthat2022-task2a"
    claim_ids: defaultdict[str, list[str]] = defaultdict(list)
    for _, row in data.read_rows(archive, "*_QRELs.tsv", delimiter="\t", columns=["tweet", "zero", "claim"]):
        claim_ids[row["tweet"]].append(row["claim"])
    for _, row in data.read_rows(archive, "*_Queries.tsv", delimiter="\t", columns=["tweet", "text"]):
        if paired_ids := claim_ids.get(row["tweet"]):
            # Some bylines deviate from the format that `normalize_claim` removes.
            text = re.sub(r"—[^—]{0,80}\(@\w+\)[^—]{0,30}$", "", row["text"])
            yield Example(text, RUMOUR, "en", paired_ids[0], tuple(paired_ids[1:]))


def read_snopes_claims(data: DataDirectory) -> Iterator[Example]:
    for _, content in data.read_files("checkthat2022-task2a", "vclaims/*.json"):
        claim = json.loads(content)
        text = re.sub(r"\s*See Example\(\s?s\s?\).*", "", claim["vclaim"], flags=re.DOTALL)
        if not text.rstrip().endswith("?"):
            yield Example(text, RUMOUR, "en", claim["vclaim_id"])


def read_fact_check_headlines(data: DataDirectory) -> Iterator[Example]:
    for _, line in data.read_lines("factcheck-tweets", "articles.jsonl"):
        article = json.loads(line)
        title = article["title"] or ""
        lang = correct_language(title, article["lang"])
        labelled_texts = label_headline(title, lang)
        for text, label in labelled_texts:
            # The last text is the claim, if there is one, so every debunk of one claim is in the claim's group.
            group = compute_text_key(normalize_claim(labelled_texts[-1][0]))
            yield Example(text, label, lang, group, (compute_article_key(article["url"]),) if article["url"] else ())
