"""Reads the messages of a conversation, with their tool calls and images."""
