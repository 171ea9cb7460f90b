"""Reads rubrics from files and from plain data."""
