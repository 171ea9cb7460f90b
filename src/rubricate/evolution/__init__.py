"""Notices when the reward is gamed, and repairs the rubric (AMARIS). docs/reference/evolution.md describes it."""
