"""The propagation trees of the Twitter15 and Twitter16 data sets."""

import re

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import (
    MAX_RECORD_BYTES,
    NOT_A_POST,
    TOO_LARGE,
    unescape_entities,
    validate_item,
)
from claimwatch.agents.parsers.x_shared import format_permalink
from claimwatch.schemas.items import DeadLetter, Item, Post
from claimwatch.schemas.timestamps import SECOND, validate_timestamp

_NODE = r"\['(\w{1,30})', ?'\w{1,30}', ?'(-?\d{1,12}(?:\.\d+)?)'\]"
_EDGE = re.compile(rf"\s*({_NODE})->({_NODE})\s*", re.ASCII)


def parse_tree(content: bytes, claim_id: str, claim_text: str, label: str | None, file_name: str) -> list[Item]:
    """Return one item for each line of `content`: `['user', 'tweet', 'minutes']->['user', 'tweet', 'minutes']`.

    A retweet repeats its parent's tweet id, so the whole triple identifies a node, and its post id is `claim_id` with
    a serial number. A node's parent is the source of its first edge that is not a self-loop; its later lines are
    `NOT_A_POST`. The minutes are relative to the snowflake timestamp of `claim_id`.
    """
    claim_time = timestamps.from_snowflake(claim_id)
    if len(content) > MAX_RECORD_BYTES or claim_time is None:
        return [DeadLetter(file_name, TOO_LARGE if claim_time else "the file's name is not the id of a tweet")]
    lines = content.decode(errors="replace").split("\n")
    edges = [(line_number, _EDGE.fullmatch(line)) for line_number, line in enumerate(lines, 1) if line.strip()]
    root = next((edge[4] for _, edge in edges if edge and edge[2] == "ROOT"), None)
    if root is None:
        return [DeadLetter(file_name, "the tree has no line that starts at ROOT")]
    id_by_node = {root: claim_id}
    post_by_node: dict[str, Post] = {}
    items: list[Item] = []
    for line_number, edge in edges:
        if edge is None:
            items.append(DeadLetter(f"{file_name}, line {line_number}", "the line is not an edge of the tree"))
            continue
        parent, _, _, node, user_id, minutes = edge.groups()
        post = post_by_node.get(node)
        if post is None:
            created_at = validate_timestamp(claim_time + round(float(minutes) * 60) * SECOND)
            post_id = id_by_node.setdefault(node, f"{claim_id}-{len(id_by_node)}")
            post = post_by_node[node] = Post(post_id, "", None, claim_id, user_id, created_at, created_at)
            if node == root:
                post.text, post.root_id, post.archive_label = unescape_entities(claim_text), None, label
                post.url = format_permalink(None, claim_id)
            items.append(validate_item(post, file_name) if node == root else post)
        else:
            items.append(NOT_A_POST)
        if post.parent_id is None and node != root and node != parent:
            post.parent_id = id_by_node.setdefault(parent, f"{claim_id}-{len(id_by_node)}")
    return items
