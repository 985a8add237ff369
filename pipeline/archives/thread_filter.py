"""Selects the threads of an archive. A thread is included or excluded as a whole, by its claim."""

import re
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b

from claimwatch.schemas.items import Post
from claimwatch.schemas.languages import build_language_pattern


@dataclass(frozen=True)
class Selection:
    """A claim must satisfy every field that is set. For a tuple, it must match at least one element.

    The field names are stored in `runs.settings`, and are part of the resume fingerprint.
    """

    since: int | None = None
    until: int | None = None
    community: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    lang: tuple[str, ...] = ()
    sample: float | None = None
    seed: int = 0

    @property
    def selects_all(self) -> bool:
        return self == Selection(seed=self.seed)

    def matches_claim(self, claim: Post) -> bool:
        seen_at = claim.seen_at or 0
        if (self.since is not None and seen_at < self.since) or (self.until is not None and seen_at >= self.until):
            return False
        communities = map(_normalize_community, self.community)
        if self.community and _normalize_community(claim.community or "") not in communities:
            return False
        if self.lang and not _compile_language_pattern(self.lang).match(claim.lang or ""):
            return False
        text = f"{claim.text}\n{claim.attached_text or ''}".casefold()
        if self.match and not any(phrase.casefold() in text for phrase in self.match):
            return False
        return self.sample is None or self._hash_claim_id(claim.id) < self.sample

    def _hash_claim_id(self, claim_id: str) -> float:
        """Map `seed` and `claim_id` uniformly to [0, 1), so a larger sample contains a smaller one in any archive."""
        return int.from_bytes(blake2b(f"{self.seed} {claim_id}".encode(), digest_size=6).digest()) / 2**48


def _normalize_community(name: str) -> str:
    return name.casefold().lstrip("/").removeprefix("r/")


@cache
def _compile_language_pattern(codes: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(build_language_pattern(codes))
