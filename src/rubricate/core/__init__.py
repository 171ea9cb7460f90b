"""Immutable values, the arithmetic of rewards, and errors. Nothing here reads a file or calls a model."""

import logging

from rubricate.core.edits import Edit, Operation, Strategy
from rubricate.core.errors import (
    ContentError,
    InputError,
    JudgeDownError,
    JudgmentError,
    LimitError,
    RubricateError,
    SettingsError,
    StoreError,
    TakeoverError,
    UnscoredError,
    field_error,
    first_fault,
    located,
    quoted,
    require_extra,
    validated,
)
from rubricate.core.fingerprint import fingerprint
from rubricate.core.forking import ProcessLock, cached_property, no_fork
from rubricate.core.images import Image
from rubricate.core.rollout import MAX_GROUP_SIZE, Group, Job, Known, Message, Rollout, ToolCall
from rubricate.core.rubric import NO_RUBRIC, Check, Criterion, Mode, Plan, Rubric, plan_for
from rubricate.core.score import TIE, Score, Verdict, advantages, kind_of

logger = logging.getLogger("rubricate")
