"""Keyed pseudonyms for ids, names and links. The SQL and the Python functions compute the same hash."""

import hashlib
import re

_HASH_LENGTH = 20
_IDENTIFIER_PATTERN = re.compile(
    r"(?P<link>(?:https?|at)://\S+|\bwww\.\S+|(?<![\w.@-])(?:[\w-]{1,63}\.){1,5}[a-z]{2,20}/\S+)"
    r"|(?P<email>(?<![\w.+@-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
    r"|(?:@|(?<!\w)/?u/)(?P<handle>\w+(?:[.@-]\w+)*)",
    re.IGNORECASE,
)


def format_pseudonym_sql(value_sql: str, source_sql: str) -> str:
    """Return an SQL expression for the pseudonym of `value_sql`. It takes the query parameter `key`."""
    hash_sql = f"encode(sha256(%(key)s || convert_to({source_sql} || ' ' || {value_sql}, 'UTF8')), 'hex')"
    return f"""('x' || left({hash_sql}, {_HASH_LENGTH})) collate "C" """


def pseudonymize_text(text: str, key: bytes, source: str) -> str:
    """Replace the mentions, email addresses and links in `text` with pseudonyms.

    A mention gets the same pseudonym as that handle in the `handle` column. Equal links get equal pseudonyms.
    """

    def compute_pseudonym(value: str) -> str:
        return "x" + hashlib.sha256(key + f"{source} {value}".encode()).hexdigest()[:_HASH_LENGTH]

    def replace_match(match: re.Match[str]) -> str:
        if match["link"]:
            return f"https://link.invalid/{compute_pseudonym(match['link'])}"
        return f"@{compute_pseudonym((match['handle'] or match['email']).lower())}"

    # No match contains a space, and the pattern is slow, so it runs only on the words that could match.
    return " ".join(
        [
            _IDENTIFIER_PATTERN.sub(replace_match, word) if "@" in word or "/" in word or "." in word[:-1] else word
            for word in text.split(" ")
        ]
    )
