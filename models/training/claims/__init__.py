"""Trains a multilingual claim model: from labelled claims to a format-2 bundle."""
