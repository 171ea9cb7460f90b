"""Rank mode, in which the judge compares the rollouts of a group (RULER)."""
