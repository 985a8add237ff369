"""Turns snapshots into verdicts, in the scorer worker or offline."""
