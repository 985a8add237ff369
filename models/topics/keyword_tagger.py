"""Tags topics that are each described by one sentence, with no training data.

A sentence is parsed into ideas (groups of alternative words), of which the first is the subject. Each idea is expanded
once with its nearest word vectors. Tagging a post is then one tokenization and one set intersection, which is fast
enough for a full platform stream.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from claimwatch.models.topics.tagger import Tag
from claimwatch.schemas.errors import ClaimwatchError

MAX_CHARACTERS = 2000
MIN_SCORE = 0.5
"""Reached by a text that has the required number of ideas, in nearly the description's own words."""

_MIN_COSINE, _COSINE_RAMP = 0.5, 0.2
"""A neighbour's weight rises linearly from 0 at `_MIN_COSINE` to 1 at `_MIN_COSINE + _COSINE_RAMP`."""
_MIN_WEIGHT = 0.2
_NEIGHBOUR_COUNT, _NEIGHBOUR_MARGIN = 20, 0.1
"""The ramp starts at least this margin above the last neighbour's cosine: unrelated rare words form dense clusters."""
_WINDOW_WORDS = 40
"""Ideas must co-occur within a window of this many words, so that a long post is no more likely to match."""

_WORD = re.compile(r"\w+")
_SENTENCE_TOKEN = re.compile(r'["“„]([^"“”]*)["”“]|(\w+)|([,/])')
_DISJUNCTIONS = frozenset({"or", "nor"})
_ARTICLES = frozenset({"a", "an", "the"})
_STOP_WORDS = frozenset(
    """about after against all also am and any anything are aren as at be because been before behind being but by can
    claim claims could did didn do does doesn don for from had has have he her his how i if in into is isn it its may me
    might more most must my narrative narratives no not of on only other our over people post posts re s said say saying
    says she should so some such t talk than that their them then theories theory there these they this those through to
    too tweet tweets under up us very was wasn we were what when where which while who why will with without would you
    your""".split()  # noqa: SIM905
)

type WordWeights = dict[str, float]


class Sentence(Struct, frozen=True, forbid_unknown_fields=True):
    """A user's description of a topic. The field names are YAML keys."""

    about: str
    needs: Annotated[int, Meta(ge=1)] = 2
    """The number of the sentence's ideas that a post must contain, including the subject."""


class TopicKeywords(Struct, frozen=True):
    """A topic's expanded description. The field names are keys of `bundle.json`."""

    sentence: Sentence
    ideas: list[dict[str, float]]
    """Each idea's weights by word. The first idea is the subject."""
    phrases: list[str]
    """Quoted phrases, each of which is sufficient for a match."""


def normalize_text(text: str) -> str:
    """Apply NFKC and lower case, so that case, accent composition and decorative alphabets do not affect matching."""
    return unicodedata.normalize("NFKC", text).lower()


def expand_descriptions(
    sentences: Mapping[str, Sentence], vocabulary: Sequence[str], word_vectors: NDArray[Any]
) -> dict[str, TopicKeywords]:
    """Return the keywords of each topic in `sentences`. `word_vectors` has one row per word of `vocabulary`."""
    unit_vectors = word_vectors.astype(np.float32)
    unit_vectors /= np.linalg.norm(unit_vectors, axis=1, keepdims=True) + 1e-9
    rows_by_word = {word: row for row, word in enumerate(vocabulary)}

    def expand_idea(words: list[str]) -> WordWeights:
        weights: WordWeights = {}
        for word in words:
            if word not in rows_by_word:
                continue
            cosines = unit_vectors @ unit_vectors[rows_by_word[word]]
            nearest_rows = np.argpartition(-cosines, min(_NEIGHBOUR_COUNT, len(cosines) - 1))[: _NEIGHBOUR_COUNT + 1]
            min_cosine = max(_MIN_COSINE, float(cosines[nearest_rows[-1]]) + _NEIGHBOUR_MARGIN)
            for row in nearest_rows:
                neighbour, weight = vocabulary[row], min(1.0, (float(cosines[row]) - min_cosine) / _COSINE_RAMP)
                is_content_word = _WORD.fullmatch(neighbour) and neighbour not in _STOP_WORDS
                if is_content_word and weight > weights.get(neighbour, _MIN_WEIGHT):
                    weights[neighbour] = round(weight, 2)
        return weights | {form: 1.0 for word in words for form in _get_inflections(word)}

    keywords = {}
    for topic, sentence in sentences.items():
        ideas, phrases = _parse_sentence(sentence.about)
        if not ideas and not phrases:
            raise ClaimwatchError(f"The description of {topic!r} has no word to match. Say what its posts are about.")
        keywords[topic] = TopicKeywords(sentence, _make_disjoint([expand_idea(words) for words in ideas]), phrases)
    return keywords


def _parse_sentence(sentence: str) -> tuple[list[list[str]], list[str]]:
    """Return the words of each idea, and the quoted phrases. A comma, slash or disjunction joins words in one idea."""
    ideas: list[list[str]] = []
    phrases = []
    is_in_idea = is_alternative = False
    for phrase, word, separator in _SENTENCE_TOKEN.findall(normalize_text(sentence)):
        if separator or word in _DISJUNCTIONS:
            is_alternative = is_in_idea
        elif not word or word in _STOP_WORDS:
            is_in_idea = is_alternative = False
            if phrase_words := _WORD.findall(phrase):
                phrases.append(" ".join(phrase_words))
        elif word not in _ARTICLES:
            if is_alternative:
                ideas[-1].append(word)
            else:
                ideas.append([word])
            is_in_idea, is_alternative = True, False
    return ideas, phrases


def _get_inflections(word: str) -> set[str]:
    """Return the singular and plural, which the vectors cannot supply for an out-of-vocabulary `word`."""
    if len(word) <= 3 or word.endswith(("ss", "us", "is", "news", "ed", "ing", "ly")):
        return {word}
    return {word, word[:-1] if word.endswith("s") else f"{word}s"}


def _make_disjoint(ideas: list[WordWeights]) -> list[WordWeights]:
    """Keep each word only in the idea that weights it highest. Otherwise one word could satisfy a whole topic."""
    best_ideas: dict[str, WordWeights] = {}
    for idea in ideas:
        for word, weight in idea.items():
            if word not in best_ideas or weight > best_ideas[word][word]:
                best_ideas[word] = idea
    disjoint = ({word: weight for word, weight in sorted(idea.items()) if best_ideas[word] is idea} for idea in ideas)
    return [idea for idea in disjoint if idea]


class _Posting(NamedTuple):
    """An entry of the inverted index from words to ideas."""

    topic: str
    idea_index: int
    weight: float


class KeywordTagger:
    """Thread-safe. A text's tags depend only on that text."""

    def __init__(self, name: str, keywords_by_topic: Mapping[str, TopicKeywords]) -> None:
        self.name, self.categories = name, tuple(keywords_by_topic)
        self._keywords_by_topic = keywords_by_topic
        self._postings: dict[str, list[_Posting]] = defaultdict(list)
        self._phrases: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """By a phrase's longest word: (topic, phrase padded with spaces)."""
        subject_words: set[str] = set()
        for topic, keywords in keywords_by_topic.items():
            subject_words.update(*keywords.ideas[:1])
            for idea_index, idea in enumerate(keywords.ideas):
                for word, weight in idea.items():
                    self._postings[word].append(_Posting(topic, idea_index, weight))
            for phrase in keywords.phrases:
                for spelling in {phrase, phrase.replace(" ", "")}:  # The second matches a hashtag.
                    self._phrases[max(spelling.split(), key=len)].append((topic, f" {spelling} "))
        self._trigger_words = frozenset(subject_words | self._phrases.keys())

    def tag_texts(self, texts: Sequence[str]) -> list[list[Tag]]:
        """Return each text's tags, in the order of `categories`."""
        return [self._to_tags(scores) if scores else [] for scores in map(self.score_text, texts)]

    def _to_tags(self, scores: dict[str, float]) -> list[Tag]:
        return [Tag(topic, scores[topic], None) for topic in self.categories if scores.get(topic, 0) >= MIN_SCORE]

    def iter_keyword_rows(self) -> Iterator[tuple[str, str, str]]:
        """Yield the rows of `topics explain`: topic, idea, and the idea's words with any weights below 1."""
        for topic, keywords in self._keywords_by_topic.items():
            for idea_index, idea in enumerate(keywords.ideas):
                words = sorted(idea, key=idea.__getitem__, reverse=True)
                labels = (word if idea[word] == 1 else f"{word} ({idea[word]})" for word in words)
                yield topic, str(idea_index + 1) if idea_index else "subject", ", ".join(labels)
            if keywords.phrases:
                yield topic, "enough alone", ", ".join(keywords.phrases)

    def score_text(self, text: str) -> dict[str, float]:
        """Return a score from 0 to 1 for each topic whose subject or phrase occurs in `text`."""
        words = _WORD.findall(normalize_text(text[:MAX_CHARACTERS]))
        if self._trigger_words.isdisjoint(words):
            return {}
        scores: dict[str, float] = {}
        stride = _WINDOW_WORDS // 2
        for start in range(0, max(1, len(words) - stride), stride):
            for topic, score in self._score_window(words[start : start + _WINDOW_WORDS]):
                scores[topic] = max(score, scores.get(topic, 0))
        return scores

    def _score_window(self, words: list[str]) -> Iterator[tuple[str, float]]:
        matches: dict[str, dict[int, float]] = defaultdict(dict)  # Topic -> idea index -> highest weight.
        for word in self._postings.keys() & words:
            for topic, idea_index, weight in self._postings[word]:
                matches[topic][idea_index] = max(weight, matches[topic].get(idea_index, 0))
        for topic, idea_weights in matches.items():
            if subject_weight := idea_weights.pop(0, 0):
                keywords = self._keywords_by_topic[topic]
                required_count = min(keywords.sentence.needs, len(keywords.ideas)) - 1
                total_weight = sum(sorted(idea_weights.values()))  # Sorted, so set order cannot affect rounding.
                support = total_weight / required_count if required_count else 1 + total_weight
                yield topic, round(subject_weight * support**2 / (support**2 + 2 / 3), 3)
        if phrase_keys := self._phrases.keys() & words:
            padded_text = f" {' '.join(words)} "
            for key in phrase_keys:
                yield from ((topic, 1.0) for topic, phrase in self._phrases[key] if phrase in padded_text)
