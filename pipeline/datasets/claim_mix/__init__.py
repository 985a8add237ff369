"""Builds the training mix of the claim models from public collections and model-written posts."""
