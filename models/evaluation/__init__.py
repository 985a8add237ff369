"""Evaluation of a trained rumour model, or of a recipe by cross-validation."""
