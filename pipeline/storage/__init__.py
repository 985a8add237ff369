"""SQL that several features share."""
