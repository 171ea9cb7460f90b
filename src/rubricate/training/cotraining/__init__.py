"""GRPO that alternates between the policy and the writer of its rubrics (EvoLM)."""
