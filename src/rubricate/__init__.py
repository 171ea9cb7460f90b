"""Turn plain-English criteria into rewards for GRPO training."""

from rubricate.errors import InputError, JudgeDownError, RubricateError, SettingsError
from rubricate.score import Score, Verdict
from rubricate.scorer import Scorer

__all__ = ["InputError", "JudgeDownError", "RubricateError", "Score", "Scorer", "SettingsError", "Verdict"]
