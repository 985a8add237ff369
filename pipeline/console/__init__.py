"""Terminal, CSV, JSON and progress output."""
