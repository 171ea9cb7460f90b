"""A rubric, with its weights, learned from preference pairs."""
