"""Unicode ranges of writing systems, for use in the character classes of regular expressions."""

UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts without spaces between words, or with attached particles: Thai, Lao, Myanmar, Khmer, kana, Han, Hangul."""
