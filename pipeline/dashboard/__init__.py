"""The dashboard's HTTP API and static files."""
