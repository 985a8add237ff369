"""Network layers and tree batching. Nothing here processes text or reads files."""
