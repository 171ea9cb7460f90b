"""The commands that make a rubric or test one."""
