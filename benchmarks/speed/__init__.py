"""rubricate's own time and memory."""
