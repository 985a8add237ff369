"""Reads labelled data sets for the topic and author models."""
