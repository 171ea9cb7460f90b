"""Turn plain-English criteria into rewards for GRPO training."""

from rubricate.errors import InputError, JudgeDownError, RubricateError, SettingsError, StoreError
from rubricate.evolution.settings import Evolution
from rubricate.score import Score, Verdict
from rubricate.scorer import Scorer

__all__ = [
    "Evolution",
    "InputError",
    "JudgeDownError",
    "RubricateError",
    "Score",
    "Scorer",
    "SettingsError",
    "StoreError",
    "Verdict",
]
