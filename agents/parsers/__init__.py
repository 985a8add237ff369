"""Parsers from payload bytes to items. They do no I/O and import no client.

The messages of `InvalidRecordError` are stored keys (dead-letter reasons): do not reword them.
"""
