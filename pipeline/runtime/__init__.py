"""Processes, signals, the health port and server addresses."""
