"""Topic classifiers: for each category, whether a text does not mention it, discusses it or promotes it."""
