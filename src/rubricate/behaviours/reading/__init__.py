"""Has a model read rollouts for meaning."""
