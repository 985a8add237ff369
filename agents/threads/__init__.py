"""The rules that turn items into threads and windows. Nothing here performs I/O."""
