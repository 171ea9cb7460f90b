"""The tokens that a judge is sent."""
