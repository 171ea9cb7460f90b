"""Reads rows and files of rollouts or prompts."""
