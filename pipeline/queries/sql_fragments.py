"""SQL fragments that several queries share."""

SELECTED_SOURCES_SQL = "(select * from sources where source = coalesce(%(source)s, source) and source <> '') sources"
"""The relation `sources`, limited to the parameter `source` unless that is null. It omits the placeholder source ''."""

POST_URL_SQL = "case when p.url ~* '^https?://' then p.url end"
"""The URL of the post `p` if it is HTTP or HTTPS, and so safe to link to; otherwise null."""
