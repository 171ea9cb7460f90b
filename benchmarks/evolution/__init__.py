"""Training under a fixed rubric and under an evolving one."""
