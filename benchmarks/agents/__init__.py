"""Rank mode, and rubrics for agents."""
