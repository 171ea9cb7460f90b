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
from rubricate.inputs.conversations.image_parts import IGNORING
from rubricate.inputs.conversations.image_sources import ImageSources
from rubricate.inputs.read_options import Reading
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
    """`given` is the user's word, and `kept` is the setting of the run that is being resumed. Either may be None."""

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
    reading: Reading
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
            student=_student_in(student, mode),
        )

    @property
    def guard(self) -> bool:
        """Whether the guard is on. Unless the user has said, that follows the run once the run is open."""
        return self.guard_choice.is_on

    def check(self, group: Group) -> None:
        """Raises `InputError` if the group could not be scored, so that a bad row is found before any is paid for."""
        own, row = self.rubric.for_task(group.task), group.rubric
        self.check_judges(own.criteria + row.criteria)
        asks_the_judge = any(rubric.needs_judge or rubric.conditions for rubric in (own, row))
        if asks_the_judge or self.mode != "criteria" or self.writing:
            _check_images(group)
        if group.task in self.later_tasks:
            return
        if self.rubric.tasks and group.task not in self.rubric.tasks:
            self._check_unlisted(group)
        for name in self._tools_named if (tools := group.rollouts[0].tools) else ():
            if f'"{name}"' not in tools:
                self.reading.warn_once(f"calls_tool names {quoted(name)}, which is not among a row's tools.")
        if (self.writing and not row.written) or (group.rubric_error and not (own.has_weight or row.has_weight)):
            check_criteria_count(len(own.criteria) + len(row.criteria))
        else:
            check_scorable(own, row, self.mode)

    def _check_unlisted(self, group: Group) -> None:
        """A task may have no criteria of its own. But its name may as well be a slip, or its column be missing."""
        whose = "has no 'task'" if group.task is None else f"is of the task {quoted(group.task)}"
        said = f"row {whose}, and the rubric's tasks are {quoted(self.rubric.tasks)}"
        is_misspelled = str(group.task).casefold() in map(str.casefold, self.rubric.tasks)
        if is_misspelled or not (self.rubric.for_task(None).criteria or group.rubric.criteria or self.writing):
            raise InputError(f"the {said}", field="task")
        self.reading.warn_once(f"A {said}. Such rows get the shared criteria alone.")

    @property
    def tasks(self) -> set[str]:
        return {*self.rubric.tasks, *self.later_tasks}

    def guards_for(self, criteria: Sequence[Criterion]) -> tuple[Criterion, ...]:
        """Returns the guard's penalties. Its question goes only to a language model that is asked anyway."""
        if not self.guard or is_inside_a_judge.get():
            return ()
        judged = [each for each in criteria if not each.check]
        # Checks alone have no judge to fool.
        if not judged and self.mode == "criteria":
            return ()
        asks = self.own_judge is None and (self.mode != "criteria" or any(each.judge is None for each in judged))
        return penalties_for(tuple(each.text for each in judged), asks)

    def check_judges(self, criteria: Sequence[Criterion]) -> None:
        """A criterion can only pick among the judges that this process was given. It never names a model."""
        for each in criteria:
            if each.judge is not None and each.judge not in self.judges:
                known = f"expected {' or '.join(self.judges)}" if self.judges else "give it with --judges NAME=MODEL"
                said = f"{quoted(each.text)} has the judge {quoted(each.judge)}, which is not among 'judges'; {known}"
                raise InputError(said, field="rubric")

    @cached_property
    def _tools_named(self) -> list[str]:
        checks = (each.check for each in self.rubric.criteria if each.check and each.check.test == "calls_tool")
        return [name for check in checks for name in settings_in(check).values()]

    @cached_property
    def reads_other_columns(self) -> bool:
        """Whether any function that a rubric has, or may name, asks for the `row`."""
        checks = [
            *(each.check for each in self.rubric.criteria if each.check),
            *map(Check, self.reading.functions.values()),
        ]
        return any("row" in asks_for(check) for check in checks)

    @property
    def stored_judge(self) -> StoredJudge:
        """The judge as a run records it. `extra_body` may hold a secret, so only a digest of it is kept."""
        model, options = self.roles.judge, _stored_options(self.roles.judge)
        named = {name: {"judge": each.model.name} | _stored_options(each.model) for name, each in self.judges.items()}
        options |= {"judges": named} if named else {}
        options |= {"guard": True} if self.guard else {}
        options |= self.ranking.model_dump() if self.ranking else {}
        kind: Any = "python" if self.own_judge is not None else "served" if model.base_url else "local"
        return StoredJudge(model.name, kind, self.show_thinking, options)


def _judge_model(name: str, options: Mapping[str, Any], has_named_judges: bool) -> tuple[ModelSettings, dict[str, Any]]:
    """Returns the main judge's settings, and the `device` and `dtype` that are meant for the named judges alone."""
    given = {option: value for option, value in options.items() if option in MODEL_OPTIONS}
    given["judge"] = name
    given["extra_body"] = given.get("extra_body") or {}
    given["device"] = None if given.get("device") is None else str(given["device"])
    hardware: dict[str, Any] = {}
    # Beside a served judge, only the named ones can run in process.
    if given.get("base_url") and has_named_judges:
        hardware = {option: given.pop(option) for option in ("device", "dtype") if option in given}
    return validated(ModelSettings, given), hardware


def _run_folder(run: Any) -> Path | None:
    if not isinstance(run, str | os.PathLike | None) or run == "":
        raise SettingsError(f"'run' is {quoted(run)}: expected a folder")
    return None if run is None else Path(run).expanduser().absolute()


def _check_images(group: Group) -> None:
    for image in (image for rollout in group.rollouts for image in rollout.images):
        if image.fault and not image.is_outage:
            raise InputError(f"{image.fault}. {IGNORING}")


def _student_in(given: Any, mode: Mode) -> bool | str:
    if not isinstance(given, bool | str | os.PathLike | None):
        raise SettingsError(f"'student' is {quoted(given)}: expected true, false or the name of an encoder")
    if not given:
        return False
    if mode != "criteria":
        raise SettingsError(f"a student learns criterion by criterion, and 'mode' is '{mode}'")
    require_extra("student", "A student", "sklearn")
    return given is True or os.fspath(given)


def _stored_options(model: ModelSettings) -> dict[str, Any]:
    options = {"context": model.context, "dtype": model.dtype, "extra_body": digest(model.extra_body).hex()}
    return options | ({"judge_thinks": model.judge_thinks} if model.judge_thinks else {})


def reading_from(checks: Any, marks: Any = None, images_from: Any = None, ignore_images: bool = False) -> Reading:
    """Returns what the options for checks, thinking marks and images add to the reading of rubrics and rows."""
    if not isinstance(checks, str | os.PathLike | None) or checks == "":
        raise SettingsError(f"'checks' is {quoted(checks)}: expected a Python file")
    try:
        names = None if marks is None else checked_names(marks)
    except InputError as error:
        raise SettingsError(f"'thinking_marks': {error}") from None
    functions, sources = functions_in(Path(checks)) if checks else {}, ImageSources.of(images_from)
    return Reading(functions, names, images_from=sources, ignores_images=bool(ignore_images))
