"""Reads labels and preference pairs."""
