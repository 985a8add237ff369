"""Reads the collections whose own labels must be mapped to rumour and non-rumour."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from claimwatch.models.text.claim_text import normalize_claim
from claimwatch.pipeline.datasets.claim_mix import repairs
from claimwatch.pipeline.datasets.claim_mix.data_directory import DataDirectory
from claimwatch.pipeline.datasets.claim_mix.examples import Example, compute_article_key
from claimwatch.pipeline.datasets.claim_mix.text_rules import has_fact_check_wording, is_attributed
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR

_CHECKTHAT_LANGUAGES = {
    "arabic": "ar", "bulgarian": "bg", "dutch": "nl", "english": "en", "spanish": "es", "turkish": "tr",
}  # fmt: skip
_MIDE22_LABELS = {"False": RUMOUR, "True": NON_RUMOUR, "Other": NON_RUMOUR}
_TWITTER15_LABELS = {"false": RUMOUR, "unverified": RUMOUR, "non-rumor": NON_RUMOUR}
_PHEME_EVENT_KEYWORDS = re.compile(r"ferguson|(?:mike|michael) ?brown|ottawa|sydney|hebdo|germanwings|4u9525|gurlitt")


def read_constraint(data: DataDirectory) -> Iterator[Example]:
    for _, row in data.read_rows("constraint2021", "*.csv"):
        text = repairs.remove_lost_characters(repairs.repair_mojibake(row["tweet"]))
        if row["label"] == "real":
            yield Example(text, NON_RUMOUR, "en")
        elif not has_fact_check_wording(text):
            yield Example(text, RUMOUR, "en")


def read_covid_rumours(data: DataDirectory) -> Iterator[Example]:
    """Skip the `U` claims, which are mostly headlines and opinions."""
    news_rows = data.read_rows("covid19-rumor", "news.csv", columns=["number", "label", "content"])
    for _, row in [*news_rows, *data.read_rows("covid19-rumor", "Twitter.csv")]:
        text = repairs.remove_lost_characters(row["content"])
        if row["label"] == "F" and not has_fact_check_wording(text):
            yield Example(text, RUMOUR, "en")
        elif row["label"] == "T" and is_attributed(text):
            yield Example(text, NON_RUMOUR, "en")


def read_mide22(data: DataDirectory) -> Iterator[Example]:
    article_keys = {
        _get_mide22_group(row["EventNo"]): (compute_article_key(row["Link"]),)
        for _, row in data.read_rows("mide22", "*_events.csv")
        if row["Link"]
    }
    for _, row in data.read_rows("mide22", "*_tweets.tsv", delimiter="\t"):
        if label := _MIDE22_LABELS.get(row["label"]):
            lang, group = row["event_id"][:2].lower(), _get_mide22_group(row["event_id"])
            yield Example(row["text"].replace("&;", "&"), label, lang, group, article_keys.get(group, ()))


def _get_mide22_group(event_id: str) -> str:
    """An event is `EN1` in one file and `EN01` in the other."""
    return f"mide22:{event_id[:2]}{int(event_id[2:]):02}"


def read_checkthat2022(data: DataDirectory) -> Iterator[Example]:
    annotations: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for path, row in data.read_rows("checkthat2022-task1", "CT22_*.tsv", delimiter="\t"):
        _, language, task, *_ = PurePosixPath(path).name.split("_")
        annotations[_CHECKTHAT_LANGUAGES[language], row["tweet_text"]][task] = row["class_label"]
    for (lang, text), labels_by_task in annotations.items():
        if label := _map_checkthat2022_labels(lang, labels_by_task):
            yield Example(repairs.repair_mojibake(text), label, lang)


def _map_checkthat2022_labels(lang: str, labels_by_task: dict[str, str]) -> str | None:
    """Skip claims that are check-worthy but harmless, which are mostly news. Spanish has only task 1A."""
    if lang == "es":
        return RUMOUR if labels_by_task["1A"] == "1" else NON_RUMOUR
    is_claim, is_harmful = labels_by_task.get("1B"), labels_by_task.get("1C")
    if is_claim == is_harmful == "1":
        return RUMOUR
    return NON_RUMOUR if is_claim == is_harmful == "0" else None


def read_drweibo(data: DataDirectory) -> Iterator[Example]:
    for _, content in data.read_files("drweibo", "*.json"):
        post = json.loads(content)["source"]
        yield Example(repairs.remove_weibo_markup(post["content"]), RUMOUR if post["label"] == 1 else NON_RUMOUR, "zh")


def read_twitter15_16(data: DataDirectory) -> Iterator[Example]:
    """Skip PHEME's claims and events, and the `true` rumours, which are mostly news reports."""
    pheme_ids = {PurePosixPath(path).stem for path, _ in data.read_files("pheme9", "source-tweets/*.json")}
    for _, line in data.read_lines("twitter15-16-replies", "twitter1[56].*"):
        tweet_id, text, source_label = line.strip().split("\t")
        label = _TWITTER15_LABELS.get(source_label)
        if label and tweet_id not in pheme_ids and not _PHEME_EVENT_KEYWORDS.search(text):
            yield _create_breaking_news_example(text, label)


def read_pheme(data: DataDirectory) -> Iterator[Example]:
    for path, content in data.read_files("pheme9", "source-tweets/*.json"):
        tweet = json.loads(content)
        label = NON_RUMOUR if "/non-rumours/" in path else RUMOUR
        lang = "de" if tweet.get("lang") == "de" else "en"
        yield _create_breaking_news_example(tweet["text"], label, lang, get_pheme_group(path))


def get_pheme_group(path: str) -> str:
    """Return the group of the post at `EVENT/LABEL/THREAD/KIND/POST.json`."""
    return f"pheme:{PurePosixPath(path).parts[-5]}"


def _create_breaking_news_example(text: str, label: str, lang: str = "en", group: str = "") -> Example:
    is_news = label == RUMOUR and is_attributed(normalize_claim(text))
    return Example(text, label, lang, group, usage="evaluation" if is_news else "any")


def read_pan2024(data: DataDirectory) -> Iterator[Example]:
    for _, content in data.read_files("pan2024", "dataset_en_*.json"):
        for message in json.loads(content):
            if message["category"] == "CONSPIRACY":
                yield Example(repairs.detokenize_text(message["text"]), RUMOUR, "en")
