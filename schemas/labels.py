"""The labels of verdicts and the stances of replies."""

STANCES = ("support", "deny", "query", "comment")

RUMOUR, NON_RUMOUR, UNDETERMINED = "rumour", "non-rumour", "undetermined"

RUMOUR_DEFINITION = (
    "A rumour is a checkable claim that spreads without verification: the kind that a fact-checker or moderator would "
    "want to see. It may well be true. Chatter, opinion, jokes, debunks and news attributed to a named source are not "
    "rumours."
)
