"""Formats a claim for `show`: its summary, reply tree, explanation and history."""

from collections.abc import Iterator, Sequence

from claimwatch.pipeline.console.output import OutputFormat, escape_for_terminal
from claimwatch.pipeline.queries.claim import Claim, Step, ThreadPost
from claimwatch.pipeline.queries.explanation import Explanation

HISTORY_COLUMNS = ("as_of", "n_posts", "label", "p_rumour", "support", "deny", "query", "comment", "cause", "readable")
_MAX_INDENT_DEPTH = 12


def format_summary(claim: Claim) -> Iterator[str]:
    root = claim.posts[0]
    yield f"Claim {claim.claim_id} in {claim.source}, {root.joined_at:%Y-%m-%d %H:%M:%S}Z  {root.url or ''}".rstrip()
    if claim.history:
        step = claim.history[-1]
        unscored_note = "" if claim.scored else "; newer posts wait for the scorer"
        yield f"Verdict: {_format_verdict(step)}, by {claim.model}{unscored_note}"
    else:
        yield "Verdict: none yet. `claimwatch up` runs the scorer."
    for other in claim.other_models:
        step = other.history[-1]
        yield f"Another model: {_format_verdict(step)} at {step.n_posts:,} posts, by {other.model}"
    reported_note = "" if claim.reported_replies is None else f" (the platform reports {claim.reported_replies:,})"
    repost_count = max(claim.reposts, claim.reported_reposts or 0)
    yield f"Replies held: {len(claim.posts) - 1:,}{reported_note}. Reposts: {repost_count:,}. Quotes: {claim.quotes:,}."
    if claim.topics:
        yield f"Topics: {', '.join(claim.topics)}"
    if claim.story_claims > 1:
        yield f"Story {claim.story_id}, with {claim.story_claims:,} claims"
    for review in claim.reviews:
        reviewer = f" by {review.reviewer}" if review.reviewer else ""
        note = f": {review.note}" if review.note else ""
        yield f"Reviewed {review.reviewed_at:%Y-%m-%d %H:%M}Z{reviewer} as {review.label}{note}"


def format_tree(claim: Claim) -> Iterator[str]:
    """Yield a line for each post. Below `_MAX_INDENT_DEPTH`, the depth is printed instead of further indentation."""
    root = claim.posts[0]
    last_child_indices = {post.parent: index for index, post in enumerate(claim.posts)}
    indents: list[str] = []
    for index, depth in _iter_depth_first(claim.posts):
        post = claim.posts[index]
        if depth == 0:
            yield _format_post(post)
            continue
        is_last_child = last_child_indices[post.parent] == index
        del indents[depth - 1 :]
        prefix = "".join(indents) + ("└─ " if is_last_child else "├─ ")
        if depth > _MAX_INDENT_DEPTH:
            prefix += f"({depth}) "
        elif depth < _MAX_INDENT_DEPTH:
            indents.append("   " if is_last_child else "│  ")
        seconds = int((post.joined_at - root.joined_at).total_seconds())
        yield f"{prefix}+{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} {_format_post(post)}"


def format_explanation(claim: Claim, explanation: Explanation) -> Iterator[str]:
    if not explanation.readable:
        yield "The model cannot read the claim, so no reply affects its verdict."
        return
    posts_by_id = {post.id: post for post in claim.posts}
    yield f"The claim alone scores {explanation.p_claim_alone:.3f}, and with its replies {explanation.p_rumour:.3f}."
    for attribution in explanation.movers:
        if post := posts_by_id.get(attribution.id):
            yield f"{attribution.effect:+.4f}  {_format_post(post)}"


def iter_history_rows(claim: Claim, output_format: OutputFormat) -> Iterator[tuple[object, ...]]:
    """Yield a row of `HISTORY_COLUMNS` for each step. A table omits the `p_rumour` of an unreadable step."""
    for index, step in enumerate(claim.history):
        stance_counts = step.n_support, step.n_deny, step.n_query, step.n_comment
        cause = _format_cause(step, is_first_step=index == 0)
        p_rumour = step.p_rumour if step.readable or output_format != "table" else None
        yield step.as_of, step.n_posts, step.label, p_rumour, *stance_counts, cause, step.readable


def _format_verdict(step: Step) -> str:
    if not step.readable:
        return f"{step.label} (the model cannot read the claim)"
    return f"{step.label}, p_rumour {step.p_rumour:.3f}"


def _iter_depth_first(posts: Sequence[ThreadPost]) -> Iterator[tuple[int, int]]:
    """Yield the index and depth of each of `posts`, in preorder."""
    child_indices: list[list[int]] = [[] for _ in posts]
    for index, post in enumerate(posts[1:], 1):
        child_indices[post.parent].append(index)
    stack = [(0, 0)]
    while stack:
        index, depth = stack.pop()
        yield index, depth
        stack += ((child_index, depth + 1) for child_index in reversed(child_indices[index]))


def _format_cause(step: Step, is_first_step: bool) -> str:
    counts = [
        (step.replies, "reply", "replies"),
        (len(step.edits), "edit", "edits"),
        (len(step.deletes), "delete", "deletes"),
    ]
    causes = [f"{count:,} {singular if count == 1 else plural}" for count, singular, plural in counts if count]
    return ", ".join(["the claim", *causes] if is_first_step else causes)


def _format_post(post: ThreadPost) -> str:
    if post.deleted:
        return "[deleted]"
    author = f"{post.author}: " if post.author else ""
    text = " ".join((post.text or post.attached_text or "").split())
    return escape_for_terminal(f"{author}{text}{' [edited]' if post.edited else ''}")
