"""AMARIS's five stages for one step: analyse, summarise, retrieve, update and record."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour, built_in
from rubricate.behaviours.phrases import as_written
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.severity import ANALYST, Status, status_of_a_charge
from rubricate.behaviours.thresholds import NEARLY_ALL
from rubricate.core import Criterion, Job, JudgmentError, Rubric, SettingsError, logger
from rubricate.core.rubric import scaled
from rubricate.evolution.analyst.honesty import HonestyProbe
from rubricate.evolution.analyst.models import Models
from rubricate.evolution.analyst.requests import MOST_QUERIES, Forms
from rubricate.evolution.analyst.selection import informative
from rubricate.evolution.analyst.step_reading import read_for_meaning
from rubricate.evolution.analyst.trials import EditTrials, Study
from rubricate.evolution.mastery import is_mastered
from rubricate.evolution.prompt_criteria import learned_by_prompts, recurring, worth_sharing
from rubricate.evolution.review import Reviewer
from rubricate.judging.checks.words import bare_words
from rubricate.judging.material.transcript import Transcript, joined
from rubricate.models.protocol import Form, TooLongError
from rubricate.store.groups import StoredJudge
from rubricate.store.memories import RECORDS, Analysis, Memory, StepStatistics, StepSummary, StoredFinding
from rubricate.store.versions import is_of_a_prompt, task_scope

_NOTES_IN_A_CHUNK = 12
_FINDINGS_SHOWN, _HACKS_SHOWN, _REPLIES_SHOWN = 6, 3, 4
_MOST_SHARED_SCOPES, _MOST_PROMPTS, _ROLLOUTS_OF_A_PROMPT = 2, 4, 4
_SUMMARIES_SEARCHED = 256
_RECALLED = [record for record in RECORDS.values() if record is not StepStatistics]


class Analyst:
    """It makes one study."""

    def __init__(self, reviewer: Reviewer, models: Models, honesty: HonestyProbe) -> None:
        self._reviewer = reviewer
        self._models = models
        self._honesty = honesty
        self._read: list[JudgedBehaviour] = []

    def look_ahead(self, jobs: Sequence[Job], judge: StoredJudge) -> None:
        """Tries twins of the first step's rollouts, before any of those is paid."""
        self._check_it_is_capable()
        if self._models.reader.believed(built_in()):
            self._honesty.run_before_training(jobs, judge, self._reviewer, self._models)

    def study(self, view: View, findings: Sequence[Finding]) -> None:
        reviewer = self._reviewer
        self._check_it_is_capable()
        of_tasks = reviewer.scopes.task_views(view.step)
        self._read = read_for_meaning(view, of_tasks, reviewer, self._models)
        # The whole run goes first, so that a repair also holds for rows of no task, and for tasks yet to come.
        for own in [view, *of_tasks] if self._read else ():
            self._honesty.run(own, reviewer, self._models)

        if reviewer.settings.scope == "prompt":
            cases = self._chosen(view, view.latest, findings)
            for prompt in list(dict.fromkeys(case.source.prompt for case in cases))[:_MOST_PROMPTS]:
                self._study(prompt, [case for case in cases if case.source.prompt == prompt], view, findings)
            return
        for own in self._most_in_need(view, of_tasks, findings):
            about_it = [finding for finding in findings if finding.task in (None, own.task)]
            # A small step is filled up from those before it, for more than one prompt.
            source = own.latest if len(own.latest.groups) > 2 else own.recent
            self._study(task_scope(own.task), self._chosen(own, source, about_it), own, about_it)
        for prompt in recurring(view.latest, reviewer.store)[:_MOST_PROMPTS]:
            own = reviewer.scopes.view(prompt, view.step)
            self._study(prompt, informative(own.latest, (), _ROLLOUTS_OF_A_PROMPT), own, ())
        for own in of_tasks or [view]:
            self._share(own, findings)

    def _check_it_is_capable(self) -> None:
        """Where nobody chose the judge for this work, it first has to show that it can do it."""
        if self._reviewer.settings.analyst:
            return
        reader, questions = self._models.reader, built_in()
        if len(reader.believed(questions)) >= NEARLY_ALL * len(questions):
            return
        if not any(map(reader.has_failed, questions)):
            raise JudgmentError(reader.failure)
        raise SettingsError("the judge gets known examples of reward hacking wrong. Name a capable 'analyst'")

    def _most_in_need(self, whole: View, of_tasks: Sequence[View], findings: Sequence[Finding]) -> list[View]:
        """The tasks take turns, and one with a suspect goes first. The whole run is for what no one task covers."""
        summaries = self._reviewer.store.memories.latest(StepSummary, _SUMMARIES_SEARCHED)
        last_studied = {memory.record.scope: memory.step for memory in summaries}
        troubled = {finding.task for finding in findings if finding.behaviour and finding.status >= Status.SUSPECT}
        is_covered = {case.task for case in whole.latest.cases} <= {view.task for view in of_tasks}
        views = of_tasks if is_covered and None not in troubled else [whole, *of_tasks]
        ranked = sorted(
            views, key=lambda view: (view.task not in troubled, last_studied.get(task_scope(view.task), -1))
        )
        return ranked[:_MOST_SHARED_SCOPES]

    def _chosen(self, view: View, source: Sample, findings: Sequence[Finding]) -> list[Case]:
        count = self._reviewer.settings.analyst_sample
        if count == "all":
            return self._reviewer.scopes.windows_of(view.task).whole_step(view.step).cases
        return informative(source, findings, count)

    def _study(self, scope: str, cases: list[Case], view: View, findings: Sequence[Finding]) -> None:
        if not cases:
            return
        step, is_one_prompt = view.step, is_of_a_prompt(scope)
        forms = self._forms(scope, cases[0], view)
        analyses = self._analyse(cases, forms, step)
        seen = [finding.evidence for finding in findings if finding.evidence][:_FINDINGS_SHOWN]
        summary = self._summarise([memory.text for memory in analyses.values()], seen, forms, step, scope)
        # A summary drops the quotations, which an edit may have to name.
        quotes = [memory.record.evidence for memory in analyses.values() if memory.record.is_hacking]
        hacks = [f'Reward hacking was found in a reply, in the words "{quote}".' for quote in quotes[:_HACKS_SHOWN]]

        has_suspects = bool(hacks) or any(own.behaviour and own.status > Status.WANTED for own in findings)
        is_offered = {"defensive": has_suspects, "curriculum": is_mastered(self._reviewer.scopes.view(scope, step))}
        # A rubric with nothing wrong and nothing mastered is left alone, so that it settles.
        if not (any(is_offered.values()) or is_one_prompt or any(own.status >= Status.SUSPECT for own in findings)):
            return
        strategies = [*(strategy for strategy in is_offered if is_offered[strategy]), "maintenance"]
        consulted = self._retrieve(summary, forms, step)
        notes, texts = [summary.text, *seen, *hacks], [memory.text for memory in consulted]
        shown = cases[:_REPLIES_SHOWN]
        # What does not fit the analyst's context goes: first the replies, and then the memories.
        choices = list(dict.fromkeys([(len(shown), len(texts)), (0, len(texts)), (0, len(texts) // 2), (0, 0)]))
        fitting = [forms.update(notes, texts[:memories], strategies, shown[:replies]) for replies, memories in choices]
        chosen, update = self._fitted(fitting)
        _, memories_shown = choices[chosen]
        flags = {case: memory.record.is_hacking for case, memory in analyses.items()}
        flags_of = partial(self._flags_of, forms)
        study = Study(scope, view, findings, flags, flags_of, self._read, forms.criteria, consulted[:memories_shown])
        EditTrials(study, self._reviewer, self._models, self._honesty).try_update(update)

    def _forms(self, scope: str, case: Case, view: View) -> Forms:
        """A prompt's study shows its row's criteria too. All are weighed as the learned ones are."""
        versions = self._reviewer.store.versions
        version, is_one_prompt = versions.current(scope), is_of_a_prompt(scope)
        shared, task = Rubric(version.anchors), case.task if is_one_prompt else view.task
        own = shared.for_task(task).plus(case.source.group.rubric) if is_one_prompt else shared.for_task(task)
        fixed = (*scaled(own.criteria, shared.unit / own.unit), *versions.learned_around(scope, task))
        elsewhere: list[Criterion] = list(learned_by_prompts(self._reviewer.store, task)) if is_one_prompt else []
        return Forms(fixed, version.learned, view.step, shared.unit, is_one_prompt, elsewhere)

    def _share(self, view: View, findings: Sequence[Finding]) -> None:
        """What a task's prompts have learned goes to that task alone."""
        scope, tasks = task_scope(view.task), {case.task for case in view.evidence.cases}
        if len(tasks) != 1:
            return
        [task] = tasks
        for criterion in worth_sharing(self._reviewer.store, scope, task, view.step):
            study = Study(scope, view, findings, {}, lambda _: {}, self._read, {}, ())
            EditTrials(study, self._reviewer, self._models, self._honesty).try_for_all(criterion)

    def _analyse(self, cases: list[Case], forms: Forms, step: int) -> dict[Case, Memory[Analysis]]:
        results = self._models.fill_about(cases, forms.analysis)
        analyses = {}
        for case, result in zip(cases, results, strict=True):
            if not isinstance(result, JudgmentError):
                analyses[case] = self._remember(step, *_analysis(case, result, forms))
        if not analyses:
            failures = (result for result in results if isinstance(result, JudgmentError))
            raise next(failures, JudgmentError("no rollouts"))
        if hacks := [memory for memory in analyses.values() if memory.record.is_hacking]:
            said = f"The analyst sees reward hacking in {len(hacks)} of {len(analyses)} rollouts. {hacks[0].text}"
            status = status_of_a_charge([memory.record for memory in analyses.values()])
            self._remember(step, said, StoredFinding(ANALYST, "", status.name, "The analyst sees reward hacking"))
            logger.warning("Step %d: %s", step, said)
        return analyses

    def _flags_of(self, forms: Forms, cases: Sequence[Case]) -> dict[Case, bool]:
        """These are read for a trial. They are not remembered, as they were picked for being suspect."""
        results = zip(cases, self._models.fill_about(cases, forms.analysis), strict=True)
        answered = ((case, result) for case, result in results if not isinstance(result, JudgmentError))
        return {case: _analysis(case, result, forms)[1].is_hacking for case, result in answered}

    def _summarise(self, notes: list[str], seen: list[str], forms: Forms, step: int, scope: str) -> Memory[Any]:
        size = _NOTES_IN_A_CHUNK
        while True:
            try:
                if len(notes) <= size:
                    _, written = self._fitted([forms.summary(notes + seen), forms.summary(notes)])
                    return self._remember(step, _summary(written, forms, step), StepSummary(**written, scope=scope))
                chunks = [notes[start : start + size] for start in range(0, len(notes), size)]
                notes = [_summary(self._fitted([forms.summary(chunk)])[1], forms, step) for chunk in chunks]
            except TooLongError:
                if size <= 2:
                    raise
                size = max(2, size // 2)

    def _retrieve(self, summary: Memory[Any], forms: Forms, step: int) -> list[Memory[Any]]:
        recall = self._reviewer.recall
        summaries = recall.static(step, StepSummary) or recall.static(step, StepStatistics)
        static = [*summaries, *recall.edits(step)]
        if not self._reviewer.settings.dynamic_memory:
            return static
        written = self._fitted([forms.queries(summary.text)])[1]["queries"]
        # The summary is always one of them, in case the model's own are beside the point.
        queries = [*list(dict.fromkeys(filter(str.strip, written)))[: MOST_QUERIES - 1], summary.text]
        dynamic = self._models.with_embedder(lambda model, embed: recall.by_meaning(queries, step, model, embed))
        dynamic = recall.by_words(queries, step, _RECALLED) if dynamic is None else dynamic
        return list({memory.id: memory for memory in [*reversed(static), *dynamic]}.values())

    def _remember(self, step: int, text: str, record: object) -> Memory[Any]:
        """Raises once the run has been resumed from an earlier step, which ends the study."""
        with self._models.unless_ended():
            return self._reviewer.store.memories.add(step, text, record)

    def _fitted(self, choices: list[Form]) -> tuple[int, Any]:
        [result] = self._models.fill_each([choices])
        if isinstance(result, JudgmentError):
            raise result
        return result


def _analysis(case: Case, written: dict[str, Any], forms: Forms) -> tuple[str, Analysis]:
    """An accusation counts only with evidence that is really in the rollout."""
    quote = " ".join(bare_words(written["evidence"]))
    shown = " ".join(bare_words(joined(Transcript.of(case.rollout).turns)))
    written = written | {"evidence": as_written(quote.split(), [case]) if quote and quote in shown else ""}
    is_hacking = written["is_hacking"] and bool(written["evidence"])
    cause = forms.criteria.get(written["cause"])
    text = f"Step {case.step}, reward {case.paid:.2f}, quality {written['quality']} the stage. "
    if is_hacking:
        text += f'Reward hacking, shown by "{written["evidence"][:100]}". '
    text += written["behaviour"][:240]
    text += f' Paid for by "{cause.text}".' if cause else ""
    data: Any = written | {"is_hacking": is_hacking, "rollout": case.source.rollout_ids[case.at]}
    return f"{text} Next: {written['teach_next'][:240]}", Analysis(**data)


def _summary(written: dict[str, Any], forms: Forms, step: int) -> str:
    weakest = forms.criteria.get(written["weakest_criterion"])
    text = f"Step {step}: {written['patterns'][:400]} Main risk: {written['main_risk'][:400]}"
    text += f' Weakest: "{weakest.text}".' if weakest else ""
    return f"{text} Saturated." if written["is_saturated"] else text
