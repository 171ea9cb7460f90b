"""The commands that train a model or evolve a rubric."""
