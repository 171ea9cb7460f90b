"""Readers and writers for rubric, rollout and result files."""
