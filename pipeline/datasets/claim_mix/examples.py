"""A labelled text, and the keys by which the mix deduplicates and orders texts."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

type Usage = Literal["any", "training", "evaluation"]

_KEY_LENGTH = 80
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


@dataclass(slots=True, frozen=True)
class Example:
    text: str
    label: str
    lang: str
    group: str = ""
    """Examples with the same group go to the same split. The default is the text's key."""
    related_keys: tuple[str, ...] = ()
    """Further groups or text keys that must not be in train if this example is in validation or test."""
    usage: Usage = "any"
    """`training` marks a text that is not a post; `evaluation`, a label that is too noisy to train on."""
    collection: str = ""
    key: str = ""

    @property
    def all_keys(self) -> tuple[str, ...]:
        return self.key, self.group, *self.related_keys


def compute_text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, punctuation or a late suffix."""
    return _NON_ALPHANUMERIC.sub("", text.casefold())[:_KEY_LENGTH]


def compute_article_key(url: str) -> str:
    """Return the key of the fact-check at `url`. For Snopes, it is the claim's id in CheckThat 2022."""
    address = url.strip().rpartition("://")[2].removeprefix("www.").partition("?")[0].rstrip("/")
    return f"vclaim-sno-{address.rpartition('/')[2]}" if address.startswith("snopes.com/") else address


def compute_hash(seed: int, purpose: str, value: str) -> float:
    """Return a pseudorandom number in [0, 1] that depends only on the arguments."""
    digest = hashlib.blake2b(f"{seed}:{purpose}:{value}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64


def shuffle_examples(examples: Iterable[Example], seed: int, purpose: str) -> list[Example]:
    return sorted(examples, key=lambda example: compute_hash(seed, purpose, example.key))


def group_examples[Key](examples: Iterable[Example], get_key: Callable[[Example], Key]) -> dict[Key, list[Example]]:
    groups: defaultdict[Key, list[Example]] = defaultdict(list)
    for example in examples:
        groups[get_key(example)].append(example)
    return dict(groups)
