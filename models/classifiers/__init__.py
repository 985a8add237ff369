"""Estimators, data splits and metrics that the topic, author and rumour models share."""
