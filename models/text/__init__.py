"""Text to features: static word vectors, TF-IDF, transformer encoders, and a cache of their results."""
