"""Scores a group of rollouts under a given rubric."""
