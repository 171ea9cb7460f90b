"""The run store: what was scored, under which rubric, and what evolution made of it."""
