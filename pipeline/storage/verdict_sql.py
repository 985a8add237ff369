"""SQL expressions over the rows of `verdict_history`."""


def format_readable_sql(alias: str) -> str:
    """Return an expression for `readable` of the history row `alias` that is never null.

    The column is null in rows from before migration 0006. Their models gave an unreadable claim, and no other, the
    label `undetermined` with `p_rumour` 0.5. The views derive the value in the same way.
    """
    return f"coalesce({alias}.readable, {alias}.label <> 'undetermined' or abs({alias}.p_rumour - 0.5) > 1e-12)"
