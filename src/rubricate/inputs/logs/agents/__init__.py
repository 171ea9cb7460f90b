"""The conversations of model APIs and agent frameworks."""
