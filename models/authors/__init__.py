"""Classifies authors as spreaders of rumours or conspiracies, by node classification on their interaction graph."""
