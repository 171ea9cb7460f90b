"""Turn plain-English criteria into rewards for GRPO training."""

from rubricate.core.errors import (
    InputError,
    JudgeDownError,
    RubricateError,
    SettingsError,
    StoreError,
    TakeoverError,
    UnscoredError,
)
from rubricate.core.score import Score, Verdict
from rubricate.evolution.settings import Evolution
from rubricate.inputs.public import read_rollouts
from rubricate.judging.protocol import Judge, Question
from rubricate.scoring.remote import RemoteScorer
from rubricate.scoring.scorer import Scorer

__all__ = [
    "Evolution",
    "InputError",
    "Judge",
    "JudgeDownError",
    "Question",
    "RemoteScorer",
    "RubricateError",
    "Score",
    "Scorer",
    "SettingsError",
    "StoreError",
    "TakeoverError",
    "UnscoredError",
    "Verdict",
    "read_rollouts",
]
