"""Turns each trainer's completions or tokens back into conversations."""
