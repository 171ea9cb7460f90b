"""Reads verdicts and forms out of what a server answers."""
