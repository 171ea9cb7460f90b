"""The commands that score rollouts and compare the results."""
