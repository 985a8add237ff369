"""Alert rules and their delivery to a webhook."""
