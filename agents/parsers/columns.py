"""The field names of custom records."""

FIELDS = (
    "id",
    "parent_id",
    "created_at",
    "text",
    "root_id",
    "author_id",
    "seen_at",
    "op",
    "label",
    "stance",
    "community",
    "lang",
    "handle",
    "url",
    "links",
    "attached_text",
    "quoted_id",
    "repost_count",
    "reply_count",
)


def normalize_column_name(name: str) -> str:
    """Lower-case `name` and keep only letters and digits, so `Parent ID`, `parentId` and `parent_id` are equal."""
    return "".join(filter(str.isalnum, name)).lower()
