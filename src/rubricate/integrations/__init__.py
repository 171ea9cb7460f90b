"""Adapters between a `Scorer` and each trainer."""
