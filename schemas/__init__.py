"""Data definitions: items, messages, settings, tables and migrations."""
