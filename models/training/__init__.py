"""Training a rumour model: from labelled threads to a bundle."""
