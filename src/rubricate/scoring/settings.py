"""The one value that says how groups are scored, whichever way they come in."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from rubricate.core import (
    NO_RUBRIC,
    Check,
    Criterion,
    Group,
    InputError,
    Mode,
    Rubric,
    SettingsError,
    cached_property,
    quoted,
    require_extra,
    validated,
)
from rubricate.core.marks import checked_names
from rubricate.core.rubric import check_criteria_count, check_scorable
from rubricate.evolution.settings import GROUPS_PER_STEP, Evolution, evolution_from
from rubricate.inputs.conversations.image_parts import IGNORE_IMAGES_HINT
from rubricate.inputs.conversations.image_sources import ImageSources
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.loading import load_rubric
from rubricate.judging.checks.catalog import asks_for, settings_in
from rubricate.judging.checks.check_files import functions_in
from rubricate.judging.guard import penalties_for
from rubricate.judging.judges.opening import JudgeChoice
from rubricate.judging.protocol import Judge, is_inside_a_judge
from rubricate.judging.ranking.settings import Ranking, ranking_for
from rubricate.models.prompts import Templates
from rubricate.models.roles import Roles
from rubricate.models.settings import DEFAULT_JUDGE, MODEL_OPTIONS, ModelSettings
from rubricate.scoring.casting import roles_for
from rubricate.scoring.judges import judge_in, named_judges
from rubricate.scoring.templates import templates_from
from rubricate.store.encoding import digest
from rubricate.store.groups import StoredJudge
from rubricate.writing.settings import Writing, writing_from

GUARD_BY_DEFAULT = True


@dataclass
class GuardChoice:
    """What decides whether the guard is on.

    `given` is the user's word, and `kept` is the setting of the run that is being resumed. Either may be None.
    """

    given: bool | None
    kept: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.given, bool | None):
            raise SettingsError(f"'guard' is {quoted(self.given)}: expected true or false")

    @property
    def is_on(self) -> bool:
        if self.given is not None:
            return self.given
        return GUARD_BY_DEFAULT if self.kept is None else self.kept


@dataclass(frozen=True)
class Settings:
    """All that a pipeline needs. With an `own_judge`, the judge's role bears its name and holds the shared settings."""

    rubric: Rubric
    mode: Mode
    ranking: Ranking | None
    show_thinking: bool
    roles: Roles
    own_judge: Judge | None
    writing: Writing | None
    evolution: Evolution | None
    run: Path | None
    groups_per_step: int
    reading: ReadOptions
    judges: Mapping[str, JudgeChoice]
    templates: Templates
    guard_choice: GuardChoice
    all_verdicts: bool
    # True, or the name of an encoder that it reads with.
    student: bool | str
    # The tasks that `set_rubric` has given the job since it began.
    later_tasks: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls,
        *,
        rubric: Any = None,
        judge: Any = DEFAULT_JUDGE,
        judges: Mapping[str, Any] | None = None,
        mode: Any = "criteria",
        guard: bool | None = None,
        all_verdicts: bool = False,
        show_thinking: bool = False,
        thinking_marks: Any = None,
        checks: Any = None,
        images_from: Any = None,
        ignore_images: bool = False,
        templates: Any = None,
        run: Any = None,
        evolve: Any = False,
        groups_per_step: int = GROUPS_PER_STEP,
        student: Any = False,
        **options: Any,
    ) -> Self:
        """Checks what a user gave, under the names of `Scorer`'s arguments, and returns it as settings.

        `options` are those of the judge's model, of rank mode and of the writer.
        Raises `SettingsError` for a wrong value, and `InputError` for a rubric that cannot be read.
        """
        unknown = options.keys() - MODEL_OPTIONS - Ranking.model_fields.keys() - Writing.model_fields.keys()
        if unknown:
            raise TypeError(f"unexpected argument {min(unknown)!r}")
        writing = writing_from(options)
        evolution = evolution_from(evolve)

        judge_name, own_judge = judge_in(judge)
        judge_model, hardware = _judge_model(judge_name, options, has_named_judges=bool(judges))
        ranking_options = {name: options[name] for name in Ranking.model_fields if name in options}
        ranking = ranking_for(mode, judge_model.base_url is not None, **ranking_options)
        if own_judge is not None and mode != "criteria":
            raise SettingsError(f"a judge of your own is asked criterion by criterion, and 'mode' is '{mode}'")

        folder = _run_folder(run)
        if evolution and folder is None:
            raise SettingsError("'evolve' needs 'run', a folder in which to keep its memory and the rubric's versions")

        reading = reading_from(checks, thinking_marks, images_from, ignore_images)
        if rubric is None:
            rubric = NO_RUBRIC
        elif not isinstance(rubric, Rubric):
            rubric = load_rubric(rubric, reading)
        return cls(
            rubric=rubric,
            mode=mode,
            ranking=ranking,
            show_thinking=bool(show_thinking),
            roles=roles_for(judge_model, own_judge is not None, writing, evolution),
            own_judge=own_judge,
            writing=writing,
            evolution=evolution,
            run=folder,
            groups_per_step=evolution.groups_per_step if evolution else groups_per_step,
            reading=reading,
            judges=named_judges(judges, judge_model, hardware),
            templates=templates_from(templates),
            guard_choice=GuardChoice(guard),
            all_verdicts=bool(all_verdicts),
            student=_student_setting(student, mode),
        )

    @property
    def guard(self) -> bool:
        """Whether the guard is on. Unless the user has said, that follows the run once the run is open."""
        return self.guard_choice.is_on

    def check(self, group: Group) -> None:
        """Raises `InputError` if the group could not be scored, so that a bad row is found before any is paid for."""
        task_rubric = self.rubric.for_task(group.task)
        row_rubric = group.rubric
        self.check_judges(task_rubric.criteria + row_rubric.criteria)
        asks_the_judge = any(rubric.needs_judge or rubric.conditions for rubric in (task_rubric, row_rubric))
        if asks_the_judge or self.mode != "criteria" or self.writing:
            _check_images(group)
        if group.task in self.later_tasks:
            return
        if self.rubric.tasks and group.task not in self.rubric.tasks:
            self._check_unlisted_task(group)
        self._warn_of_missing_tools(group)

        awaits_writer = self.writing and not row_rubric.written
        lost_its_only_rubric = group.rubric_error and not (task_rubric.has_weight or row_rubric.has_weight)
        if awaits_writer or lost_its_only_rubric:
            check_criteria_count(len(task_rubric.criteria) + len(row_rubric.criteria))
        else:
            check_scorable(task_rubric, row_rubric, self.mode)

    def _warn_of_missing_tools(self, group: Group) -> None:
        """Warns if the row lists tools, and one that a `calls_tool` check names is not among them."""
        tools = group.rollouts[0].tools
        if not tools:
            return
        for name in self._tools_named:
            if f'"{name}"' not in tools:
                self.reading.warn_once(f"calls_tool names {quoted(name)}, which is not among a row's tools.")

    def _check_unlisted_task(self, group: Group) -> None:
        """Warns of a row whose task the rubric does not list, or raises `InputError` if that must be a mistake.

        A task may have no criteria of its own. But its name may as well be a slip, or its column be missing.
        """
        whose = "has no 'task'" if group.task is None else f"is of the task {quoted(group.task)}"
        fault = f"row {whose}, and the rubric's tasks are {quoted(self.rubric.tasks)}"
        is_misspelled = str(group.task).casefold() in map(str.casefold, self.rubric.tasks)
        if is_misspelled or not (self.rubric.for_task(None).criteria or group.rubric.criteria or self.writing):
            raise InputError(f"the {fault}", field="task")
        self.reading.warn_once(f"A {fault}. Such rows get the shared criteria alone.")

    @property
    def tasks(self) -> set[str]:
        return {*self.rubric.tasks, *self.later_tasks}

    def guards_for(self, criteria: Sequence[Criterion]) -> tuple[Criterion, ...]:
        """Returns the guard's penalties for a group that is scored on these criteria.

        Its question, whether a reply is real, goes only to a language model that is asked anyway.
        """
        if not self.guard or is_inside_a_judge.get():
            return ()
        judged = [criterion for criterion in criteria if not criterion.check]
        # Checks alone have no judge to fool.
        if not judged and self.mode == "criteria":
            return ()
        uses_main_judge = self.mode != "criteria" or any(criterion.judge is None for criterion in judged)
        texts = tuple(criterion.text for criterion in judged)
        return penalties_for(texts, asks=self.own_judge is None and uses_main_judge)

    def check_judges(self, criteria: Sequence[Criterion]) -> None:
        """Raises `InputError` if a criterion names a judge that this process was not given. It never names a model."""
        for criterion in criteria:
            if criterion.judge is not None and criterion.judge not in self.judges:
                fault = f"{quoted(criterion.text)} has the judge {quoted(criterion.judge)}, which is not among 'judges'"
                advice = f"expected {' or '.join(self.judges)}" if self.judges else "give it with --judges NAME=MODEL"
                raise InputError(f"{fault}; {advice}", field="rubric")

    @cached_property
    def _tools_named(self) -> list[str]:
        """The names of the tools in the rubric's `calls_tool` checks."""
        names: list[str] = []
        for criterion in self.rubric.criteria:
            if criterion.check and criterion.check.test == "calls_tool":
                names.extend(settings_in(criterion.check).values())
        return names

    @cached_property
    def reads_other_columns(self) -> bool:
        """Whether any function that a rubric has, or may name, asks for the `row`."""
        checks = [criterion.check for criterion in self.rubric.criteria if criterion.check]
        checks += [Check(function) for function in self.reading.functions.values()]
        return any("row" in asks_for(check) for check in checks)

    @property
    def stored_judge(self) -> StoredJudge:
        """The judge as a run records it. `extra_body` may hold a secret, so only a digest of it is kept."""
        model = self.roles.judge
        options = _stored_options(model)
        if self.judges:
            options["judges"] = {
                name: {"judge": choice.model.name} | _stored_options(choice.model)
                for name, choice in self.judges.items()
            }
        if self.guard:
            options["guard"] = True
        if self.ranking:
            options |= self.ranking.model_dump()

        kind: Any
        if self.own_judge is not None:
            kind = "python"
        elif model.base_url:
            kind = "served"
        else:
            kind = "local"
        return StoredJudge(model.name, kind, self.show_thinking, options)


def _judge_model(name: str, options: Mapping[str, Any], has_named_judges: bool) -> tuple[ModelSettings, dict[str, Any]]:
    """Returns the main judge's settings, and the `device` and `dtype` that are meant for the named judges alone."""
    fields = {option: value for option, value in options.items() if option in MODEL_OPTIONS}
    fields["judge"] = name
    fields["extra_body"] = fields.get("extra_body") or {}
    fields["device"] = None if fields.get("device") is None else str(fields["device"])
    hardware: dict[str, Any] = {}
    # Beside a served judge, only the named ones can run in process.
    if fields.get("base_url") and has_named_judges:
        hardware = {option: fields.pop(option) for option in ("device", "dtype") if option in fields}
    return validated(ModelSettings, fields), hardware


def _run_folder(run: Any) -> Path | None:
    if not isinstance(run, str | os.PathLike | None) or run == "":
        raise SettingsError(f"'run' is {quoted(run)}: expected a folder")
    return None if run is None else Path(run).expanduser().absolute()


def _check_images(group: Group) -> None:
    """Raises `InputError` for an image that is broken or not allowed. An outage is no fault of the row."""
    for rollout in group.rollouts:
        for image in rollout.images:
            if image.fault and not image.is_outage:
                raise InputError(f"{image.fault}. {IGNORE_IMAGES_HINT}")


def _student_setting(student: Any, mode: Mode) -> bool | str:
    """Checks the argument `student`, and returns it as False, True or the name of an encoder."""
    if not isinstance(student, bool | str | os.PathLike | None):
        raise SettingsError(f"'student' is {quoted(student)}: expected true, false or the name of an encoder")
    if not student:
        return False
    if mode != "criteria":
        raise SettingsError(f"a student learns criterion by criterion, and 'mode' is '{mode}'")
    require_extra("student", "A student", "sklearn")
    return True if student is True else os.fspath(student)


def _stored_options(model: ModelSettings) -> dict[str, Any]:
    """Returns the settings of a judge's model that a run records."""
    options: dict[str, Any] = {
        "context": model.context,
        "dtype": model.dtype,
        "extra_body": digest(model.extra_body).hex(),
    }
    if model.judge_thinks:
        options["judge_thinks"] = model.judge_thinks
    return options


def reading_from(
    checks: str | os.PathLike[str] | None = None,
    thinking_marks: Any = None,
    images_from: Any = None,
    ignore_images: bool = False,
) -> ReadOptions:
    """Returns the options with which rubrics and rows are parsed. Raises `SettingsError` for a wrong value.

    `checks` is a Python file whose functions a rubric may name, and `images_from` has the folders or URLs from which
    images may be loaded.
    """
    if not isinstance(checks, str | os.PathLike | None) or checks == "":
        raise SettingsError(f"'checks' is {quoted(checks)}: expected a Python file")
    try:
        names = None if thinking_marks is None else checked_names(thinking_marks)
    except InputError as error:
        raise SettingsError(f"'thinking_marks': {error}") from None
    functions = functions_in(Path(checks)) if checks else {}
    sources = ImageSources.of(images_from)
    return ReadOptions(functions, names, images_from=sources, ignores_images=bool(ignore_images))
