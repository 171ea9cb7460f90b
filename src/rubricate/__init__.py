"""Turn plain-English criteria into rewards for GRPO training."""

from rubricate.errors import InputError, JudgeDownError, RubricateError, SettingsError, StoreError, UnscoredError
from rubricate.evolution.settings import Evolution
from rubricate.remote import RemoteScorer
from rubricate.score import Score, Verdict
from rubricate.scorer import Scorer

__all__ = [
    "Evolution",
    "InputError",
    "JudgeDownError",
    "RemoteScorer",
    "RubricateError",
    "Score",
    "Scorer",
    "SettingsError",
    "StoreError",
    "UnscoredError",
    "Verdict",
]
