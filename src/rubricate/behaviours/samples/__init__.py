"""Stored rollouts as arrays, the windows that a run is read in, and the statistics on them."""
