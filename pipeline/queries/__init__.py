"""Queries for `show`, the dashboard and alerts, and the storage of reviews."""
