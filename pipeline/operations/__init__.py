"""Administration: provisioning, diagnostics, retention, dead-letter retry and SQL access."""
