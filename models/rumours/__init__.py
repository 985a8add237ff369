"""The rumour model at inference: per-post features, stored weights, and predictions for thread prefixes."""
