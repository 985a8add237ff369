"""Exports stored posts and verdicts as files for other tools."""
