"""The X feed: the v2 streams and the rules of the filtered stream."""
