"""Rubrics that a model writes, or that are learned from pairs."""
