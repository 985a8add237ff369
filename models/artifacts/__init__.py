"""Bundle files: reading, verification, naming and writing."""
