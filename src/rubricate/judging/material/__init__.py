"""What a judge is shown of a rollout, and how that is made to fit its context."""
