"""The keywords that select claims. They are stored in Postgres, so that they can change while a feed runs."""

import re
import unicodedata
from collections.abc import Collection

from claimwatch.infra.clients.postgres import TEXT_ARRAY_SQL, Connection, to_json
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Post
from claimwatch.schemas.scripts import UNSPACED_SCRIPTS

MAX_KEYWORDS = 1000
MAX_KEYWORD_LENGTH = 200

_WORD_CHARACTER = re.compile(rf"[^\W_{UNSPACED_SCRIPTS}]")
"""A letter or digit of a script that has word boundaries."""


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def parse_keywords(arguments: Collection[str]) -> list[str]:
    """Return the distinct normalized keywords in `arguments`. A comma separates keywords, except between digits."""
    parts = (part for argument in arguments for part in re.split(r"(?<!\d),|,(?!\d)", _normalize_text(argument)))
    keywords = list(dict.fromkeys(filter(None, (" ".join(part.split()).strip('"“” ') for part in parts))))
    if arguments and not keywords:
        raise ClaimwatchError("The keyword is empty. Give a word or a phrase.")
    for keyword in keywords:
        if (
            len(keyword) > MAX_KEYWORD_LENGTH
            or "*" in keyword[:-1]
            or keyword == "*"
            or re.search("[\0\ud800-\udfff]", keyword)
        ):
            raise ClaimwatchError(
                f"{keyword[:40]!r} is not a valid keyword. Give a word or phrase of at most {MAX_KEYWORD_LENGTH}"
                " characters; it may end in * to match any suffix."
            )
    return keywords


class KeywordMatcher:
    """Finds whole words and phrases, ignoring case, in a post's text, link card, alt text and links."""

    def __init__(self, keywords: Collection[str]) -> None:
        self._pattern = re.compile("|".join(map(_build_pattern, sorted(keywords))) or "(?!)")

    def match_post(self, post: Post) -> bool:
        text = "\0".join((post.text, post.attached_text or "", *post.links))
        return self._pattern.search(_normalize_text(text)) is not None


def _build_pattern(keyword: str) -> str:
    """Return the regular expression for `keyword`.

    The left boundary is a lookbehind after the first character, because `re` skips ahead quickly only to a literal.
    """
    first, *rest = (r"\s+" if character == " " else re.escape(character) for character in keyword.removesuffix("*"))
    left_boundary = f"(?<!{_WORD_CHARACTER.pattern}.)" if _WORD_CHARACTER.match(keyword) else ""
    right_boundary = f"(?!{_WORD_CHARACTER.pattern})" if _WORD_CHARACTER.match(keyword[-1]) else ""
    return f"{first}{left_boundary}{''.join(rest)}{right_boundary}"


def list_keywords(connection: Connection, source: str) -> list[tuple[str, bool]]:
    """Return each keyword of `source`, and whether it is persistent."""
    query = "select keyword, lasting from feed_keywords where source = %s order by keyword"
    return connection.execute(query, (source,)).fetchall()


def add_keywords(connection: Connection, source: str, keywords: Collection[str], persistent: bool) -> None:
    """Store `keywords`. Unless `persistent`, they belong to one run and replace those of the previous run."""
    statement = f"""
        insert into feed_keywords as k select %s, unnest({TEXT_ARRAY_SQL}), %s
        on conflict (source, keyword) do update set lasting = k.lasting or excluded.lasting
    """
    with connection.transaction():
        if not persistent:
            connection.execute("delete from feed_keywords where source = %s and not lasting", (source,))
        connection.execute(statement, (source, to_json(list(keywords)), persistent))
        if (keyword_count := len(list_keywords(connection, source))) > MAX_KEYWORDS:
            raise ClaimwatchError(
                f"The source {source!r} would have {keyword_count:,} keywords, and the limit is {MAX_KEYWORDS:,}."
                " Remove some with `claimwatch rules remove bluesky`."
            )


def remove_keywords(connection: Connection, source: str, keywords: Collection[str]) -> None:
    """Delete all of `keywords`, or none if one of them is not stored."""
    statement = "delete from feed_keywords where source = %s and keyword = %s"
    with connection.transaction():
        for keyword in keywords:
            if not connection.execute(statement, (source, keyword)).rowcount:
                raise ClaimwatchError(
                    f"{keyword!r} is not a keyword of the source {source!r}."
                    " `claimwatch rules list bluesky` lists the keywords."
                )
