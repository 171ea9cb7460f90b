"""Notices when the reward is gamed, and repairs the rubric (AMARIS). docs/evolution.md describes it."""
