"""A model writes a rubric for each question (EvoLM)."""
