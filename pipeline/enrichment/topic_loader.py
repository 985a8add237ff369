"""Loads a topic model from a YAML or JSON file of sentences, a trained model's directory, or the shipped file."""

from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy
import yaml

from claimwatch.agents.parsers.validation import escape_unprintable, quote_value
from claimwatch.models.artifacts.bundle_files import WEIGHTS_FILE, WORDS_FILE, BundleFiles, read_bundle
from claimwatch.models.artifacts.task_bundle_files import (
    get_task,
    pack_task_bundle,
    read_task_bundle,
    unpack_task_bundle,
)
from claimwatch.models.topics import keyword_tagger
from claimwatch.models.topics.keyword_tagger import KeywordTagger, Sentence, TopicKeywords, expand_descriptions
from claimwatch.models.topics.tagger import Tagger
from claimwatch.schemas.errors import ClaimwatchError

SHIPPED_TOPICS, NO_TOPICS = "conspiracies", "none"
SHIPPED_TOPICS_FILE = Path(keyword_tagger.__file__).with_name(f"{SHIPPED_TOPICS}.yaml")
_WORD_VECTOR_BUNDLE = "pheme-fast"
_MAX_FILE_BYTES = 256 * 1024
_MAX_TOPICS = 200
_MAX_SENTENCE_LENGTH = 1000
_MAX_NAME_LENGTH = 100
_FORMAT_HINT = "Write one topic a line, as in: stolen-election: The election or vote was stolen or rigged."


def read_topic_bundle(name_or_path: str) -> BundleFiles:
    """Return a self-contained bundle. Sentences are expanded here, with a shipped bundle's English word vectors."""
    if name_or_path == NO_TOPICS:
        return pack_task_bundle("described topics", NO_TOPICS, {}, {})
    path = SHIPPED_TOPICS_FILE if name_or_path == SHIPPED_TOPICS else Path(name_or_path).expanduser()
    if path.is_dir():
        return read_task_bundle(path)
    sentences, rumour_files = read_sentences(path), read_bundle(_WORD_VECTOR_BUNDLE).files
    vocabulary = rumour_files[WORDS_FILE].decode().split("\n")
    word_vectors = safetensors.numpy.load(rumour_files[WEIGHTS_FILE])["words.vectors"]
    return pack_task_bundle("described topics", path.stem, expand_descriptions(sentences, vocabulary, word_vectors), {})


def load_tagger(bundle: BundleFiles) -> Tagger:
    """torch is imported only for a trained model."""
    if get_task(bundle) == "described topics":
        keywords_by_topic, _ = unpack_task_bundle(bundle, "described topics", dict[str, TopicKeywords])
        return KeywordTagger(bundle.name, keywords_by_topic)
    from claimwatch.models.topics.classifier import TopicClassifier

    return TopicClassifier.from_bundle(bundle)


class _StringLoader(yaml.BaseLoader):
    """Reads every scalar as a string, so a topic can be named 5g, 2020 or no. Rejects duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in names:
                problem = f"{quote_value(key.value)} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            names.add(key.value)
        return super().construct_mapping(node, deep)


def read_sentences(path: Path) -> dict[str, Sentence]:
    """Read and validate a topics file. Returns each topic's sentence, by topic name."""
    location = escape_unprintable(str(path))
    try:
        with path.open("rb") as file:
            if len(content := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
                raise ClaimwatchError(f"{location}: larger than {_MAX_FILE_BYTES >> 10} KiB. {_FORMAT_HINT}")
        entries = msgspec.convert(yaml.load(content, _StringLoader), dict[str, str | Sentence], strict=False)
    except OSError as error:
        raise ClaimwatchError(
            f"{location}: {error.strerror}. "
            f"Give a YAML file, a trained model's directory, {SHIPPED_TOPICS} or {NO_TOPICS}."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ClaimwatchError(
            f"{location}{line}: {error.problem}. Indent with spaces, and put a sentence that has a colon, or starts "
            "with a quote, in single quotes."
        ) from None
    except yaml.YAMLError:
        raise ClaimwatchError(f"{location}: not text in UTF-8. Save it as UTF-8.") from None
    except (msgspec.ValidationError, RecursionError) as error:
        raise ClaimwatchError(f"{location}: {escape_unprintable(str(error))}. {_FORMAT_HINT}") from None
    sentences = {topic: Sentence(entry) if isinstance(entry, str) else entry for topic, entry in entries.items()}
    if len(sentences) > _MAX_TOPICS:
        raise ClaimwatchError(f"{location}: {len(sentences):,} topics, and the limit is {_MAX_TOPICS}. Remove some.")
    for topic, sentence in sentences.items():
        is_valid_name = topic.isprintable() and 0 < len(topic) <= _MAX_NAME_LENGTH
        if not is_valid_name or len(sentence.about) > _MAX_SENTENCE_LENGTH:
            raise ClaimwatchError(
                f"{location}, topic {quote_value(topic)}: a name has 1 to {_MAX_NAME_LENGTH} printable characters, "
                f"and a sentence at most {_MAX_SENTENCE_LENGTH:,}."
            )
    return sentences
