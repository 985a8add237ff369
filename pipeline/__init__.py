"""The features that connect the agents and models, and the command-line interface."""
