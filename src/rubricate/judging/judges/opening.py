"""Opens the judge or the model that the settings name, importing only what it needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rubricate.core import SettingsError, no_fork, require_extra
from rubricate.judging.judges.model_judge import ModelJudge
from rubricate.judging.judges.reuse import ReusingModel
from rubricate.judging.material.questions import questions_in
from rubricate.judging.protocol import Judge
from rubricate.judging.ranking.settings import Ranking
from rubricate.models.prompts import Templates
from rubricate.models.protocol import Embedder, Model
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget, Usage

# The main judge's key, beside the names of the others.
MAIN = ""


class JudgeChoice(NamedTuple):
    """A model to judge with or, with an `own` judge, the settings that bear its name."""

    model: ModelSettings
    own: Judge | None = None
    templates: Templates = Templates()


def open_judge(choice: JudgeChoice, ranking: Ranking | None, budget: Budget, templates: Callable[[], Templates]) -> Any:
    """Returns a `PythonJudge`, a `ClassifierJudge` or a `ModelJudge`. `templates` gives those in force."""
    settings = choice.model
    if settings.refusal:
        raise SettingsError(settings.refusal)
    if choice.own is not None:
        with no_fork:
            from rubricate.judging.judges.python_judge import PythonJudge
        return PythonJudge(choice.own, settings.cache, budget.usage)
    is_chat = True
    if not settings.base_url:
        require_extra("local", f"The in-process {settings.role}", "torch", "transformers")
        with no_fork:
            from rubricate.judging.judges.classifier_judge import ClassifierJudge
            from rubricate.models.local.checkpoint import Checkpoint
            from rubricate.models.local.classifier import Classifier
        checkpoint = Checkpoint(settings.name, settings.device, settings.dtype, settings.role)
        if checkpoint.is_classifier:
            return ClassifierJudge(Classifier(checkpoint, settings.context, budget), settings.cache, budget)
        is_chat = not checkpoint.needs_short_prompts
    return ModelJudge(open_model(settings, budget), ranking, lambda: questions_in(templates(), is_chat))


def open_model(settings: ModelSettings, budget: Budget, counts: Usage | None = None) -> Model:
    """Returns the served or in-process model that the settings name, wrapped so that it answers no question twice.

    Tokens are charged to `budget`. Answers are counted there too, unless `counts` is given.
    """
    model: Model
    if settings.base_url:
        with no_fork:
            from rubricate.models.served.dry import DryModel
            from rubricate.models.served.model import ServedModel

        model = DryModel(settings, budget, budget.dry_run) if budget.dry_run else ServedModel(settings, budget)
    else:
        require_extra("local", f"The in-process {settings.role}", "torch", "transformers")
        with no_fork:
            from rubricate.models.local.model import LocalModel

        model = LocalModel(settings, budget)
    return ReusingModel(model, settings.cache, counts or budget.usage, is_dry=bool(budget.dry_run))


def open_embedder(settings: ModelSettings) -> Embedder:
    """Returns the model that turns texts into vectors: a served one if the settings have a URL, else in process."""
    if settings.base_url:
        from rubricate.models.served.model import ServedEmbedder

        return ServedEmbedder(settings)
    require_extra("local", "The in-process embedder", "torch", "transformers")
    from rubricate.models.local.embedder import LocalEmbedder

    return LocalEmbedder(settings)
