"""Measures how far a judge and a rubric can be trusted."""
