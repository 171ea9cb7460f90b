"""Reads the rewards that a trainer or an earlier command has written down."""
