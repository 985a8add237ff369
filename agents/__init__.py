"""From payloads to reply trees: parsers, thread rules, post stores and stream stages."""
