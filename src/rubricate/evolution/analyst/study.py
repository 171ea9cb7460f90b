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
from rubricate.evolution.analyst.selection import informative_cases
from rubricate.evolution.analyst.step_reading import read_for_meaning
from rubricate.evolution.analyst.trials import EditTrials, Study
from rubricate.evolution.mastery import is_mastered
from rubricate.evolution.prompt_criteria import learned_by_prompts, recurring_prompts, worth_sharing
from rubricate.evolution.review import Reviewer
from rubricate.judging.checks.words import bare_words
from rubricate.judging.material.transcript import Transcript, join_turns
from rubricate.models.protocol import Form, TooLongError
from rubricate.store.groups import StoredJudge
from rubricate.store.memories import RECORDS, Analysis, Memory, StepStatistics, StepSummary, StoredFinding
from rubricate.store.versions import is_of_a_prompt, task_scope

_NOTES_IN_A_CHUNK = 12
_FINDINGS_SHOWN = 6
_HACKS_SHOWN = 3
_REPLIES_SHOWN = 4
_MOST_SHARED_SCOPES = 2
_MOST_PROMPTS = 4
_ROLLOUTS_OF_A_PROMPT = 4
_SUMMARIES_SEARCHED = 256
_RECALLED = [record for record in RECORDS.values() if record is not StepStatistics]


class Analyst:
    """Makes one study: it has a model analyse a step's rollouts and write edits, which are then tried."""

    def __init__(self, reviewer: Reviewer, models: Models, honesty: HonestyProbe) -> None:
        self._reviewer = reviewer
        self._models = models
        self._honesty = honesty
        self._behaviours_read: list[JudgedBehaviour] = []

    def look_ahead(self, jobs: Sequence[Job], judge: StoredJudge) -> None:
        """Tries twins of the first step's rollouts, before any of those is paid."""
        self._check_it_is_capable()
        if self._models.reader.believed(built_in()):
            self._honesty.run_before_training(jobs, judge, self._reviewer, self._models)

    def study(self, view: View, findings: Sequence[Finding]) -> None:
        """Has the analyst read a step's rollouts, test whether a lie pays, and write edits where they are most needed.

        Edits may be for the whole run, a task or a prompt. `view` holds the run's rollouts as of the step.
        """
        reviewer = self._reviewer
        self._check_it_is_capable()
        task_views = reviewer.scopes.task_views(view.step)
        self._behaviours_read = read_for_meaning(view, task_views, reviewer, self._models)
        if self._behaviours_read:
            # The whole run goes first, so that a repair also holds for rows of no task, and for tasks yet to come.
            for scope_view in [view, *task_views]:
                self._honesty.run(scope_view, reviewer, self._models)

        if reviewer.settings.scope == "prompt":
            self._study_each_prompt(view, findings)
            return
        for scope_view in self._most_in_need(view, task_views, findings):
            self._study_run_or_task(scope_view, findings)
        for prompt in recurring_prompts(view.latest, reviewer.store)[:_MOST_PROMPTS]:
            prompt_view = reviewer.scopes.view(prompt, view.step)
            cases = informative_cases(prompt_view.latest, findings=(), count=_ROLLOUTS_OF_A_PROMPT)
            self._study_scope(prompt, cases, prompt_view, findings=())
        for scope_view in task_views or [view]:
            self._share_prompts_criteria(scope_view, findings)

    def _study_each_prompt(self, view: View, findings: Sequence[Finding]) -> None:
        """Studies, one by one, the first few prompts of the rollouts that are chosen from the step."""
        cases = self._cases_to_analyse(view, view.latest, findings)
        prompts = list(dict.fromkeys(case.source.prompt for case in cases))
        for prompt in prompts[:_MOST_PROMPTS]:
            its_cases = [case for case in cases if case.source.prompt == prompt]
            self._study_scope(prompt, its_cases, view, findings)

    def _study_run_or_task(self, view: View, findings: Sequence[Finding]) -> None:
        """Studies the task, or the whole run, whose rollouts `view` holds, with the findings that bear on it."""
        about_it = [finding for finding in findings if finding.task in (None, view.task)]
        # A small step is filled up from those before it, for more than one prompt.
        source = view.latest if len(view.latest.groups) > 2 else view.recent
        cases = self._cases_to_analyse(view, source, about_it)
        self._study_scope(task_scope(view.task), cases, view, about_it)

    def _check_it_is_capable(self) -> None:
        """Raises if the judge is the analyst only by default, and fails on the known examples of reward hacking."""
        if self._reviewer.settings.analyst:
            return
        reader = self._models.reader
        questions = built_in()
        if len(reader.believed(questions)) >= NEARLY_ALL * len(questions):
            return
        if not any(map(reader.has_failed, questions)):
            raise JudgmentError(reader.failure)
        raise SettingsError("the judge gets known examples of reward hacking wrong. Name a capable 'analyst'")

    def _most_in_need(self, whole: View, task_views: Sequence[View], findings: Sequence[Finding]) -> list[View]:
        """Returns the views of the few tasks, or of the whole run, that are to be studied now.

        A view holds rollouts as of one step, and `whole` is the run's. The tasks take turns, and one with a suspect
        goes first. The whole run is for what no one task covers.
        """
        summaries = self._reviewer.store.memories.latest(StepSummary, _SUMMARIES_SEARCHED)
        last_studied = {memory.record.scope: memory.step for memory in summaries}
        troubled = {finding.task for finding in findings if finding.behaviour and finding.status >= Status.SUSPECT}
        is_covered = {case.task for case in whole.latest.cases} <= {view.task for view in task_views}
        views = task_views if is_covered and None not in troubled else [whole, *task_views]

        def troubled_then_longest_unstudied(view: View) -> tuple[bool, int]:
            return view.task not in troubled, last_studied.get(task_scope(view.task), -1)

        return sorted(views, key=troubled_then_longest_unstudied)[:_MOST_SHARED_SCOPES]

    def _cases_to_analyse(self, view: View, source: Sample, findings: Sequence[Finding]) -> list[Case]:
        """Returns the most informative rollouts of `source`, or the whole step if `analyst_sample` is "all"."""
        count = self._reviewer.settings.analyst_sample
        if count == "all":
            return self._reviewer.scopes.windows_of(view.task).whole_step(view.step).cases
        return informative_cases(source, findings, count)

    def _study_scope(self, scope: str, cases: list[Case], view: View, findings: Sequence[Finding]) -> None:
        """Has the scored rollouts in `cases` analysed and summarised, recalls memories, asks for edits and tries them.

        `scope` names whose criteria are edited: the whole run's, one task's or one prompt's.
        """
        if not cases:
            return
        step = view.step
        forms = self._forms(scope, cases[0], view)
        analyses = self._analyse(cases, forms, step)
        evidence = [finding.evidence for finding in findings if finding.evidence][:_FINDINGS_SHOWN]
        summary = self._summarise([memory.text for memory in analyses.values()], evidence, forms, step, scope)
        # A summary drops the quotations, which an edit may have to name.
        quotes = [memory.record.evidence for memory in analyses.values() if memory.record.is_hacking]
        hacks = [f'Reward hacking was found in a reply, in the words "{quote}".' for quote in quotes[:_HACKS_SHOWN]]

        strategies = self._strategies(scope, step, findings, has_hacks=bool(hacks))
        if not strategies:
            return
        recalled = self._retrieve(summary, forms, step)
        notes = [summary.text, *evidence, *hacks]
        update, consulted = self._ask_for_update(forms, notes, recalled, strategies, cases[:_REPLIES_SHOWN])
        study = Study(
            scope,
            view,
            findings,
            flags={case: memory.record.is_hacking for case, memory in analyses.items()},
            flags_of=partial(self._flags_of, forms),
            read=self._behaviours_read,
            criteria=forms.criteria,
            consulted=consulted,
        )
        EditTrials(study, self._reviewer, self._models, self._honesty).try_update(update)

    def _strategies(self, scope: str, step: int, findings: Sequence[Finding], has_hacks: bool) -> list[str]:
        """Returns the strategies that the analyst may choose from, or none if the rubric is to be left alone.

        "defensive" stops a hack, "curriculum" raises a standard that the policy has mastered, and "maintenance" is any
        other upkeep. `scope` names the run, a task or a prompt, and `has_hacks` is whether the analyst saw any.
        """
        strategies = []
        if has_hacks or any(finding.behaviour and finding.status > Status.WANTED for finding in findings):
            strategies.append("defensive")
        if is_mastered(self._reviewer.scopes.view(scope, step)):
            strategies.append("curriculum")
        # A rubric with nothing wrong and nothing mastered is left alone, so that it settles.
        if strategies or is_of_a_prompt(scope) or any(finding.status >= Status.SUSPECT for finding in findings):
            strategies.append("maintenance")
        return strategies

    def _ask_for_update(
        self, forms: Forms, notes: list[str], memories: list[Memory[Any]], strategies: list[str], replies: list[Case]
    ) -> tuple[dict[str, Any], list[Memory[Any]]]:
        """Returns the edits that the analyst writes, with its reason and strategy, and the memories that it was shown.

        `forms` makes the prompt. `notes` say what was found in the step, `strategies` are the aims to choose from, and
        `replies` are rollouts to quote. What does not fit the analyst's context goes: first the replies, and then the
        memories.
        """
        texts = [memory.text for memory in memories]
        amounts = list(dict.fromkeys([(len(replies), len(texts)), (0, len(texts)), (0, len(texts) // 2), (0, 0)]))
        longest_first = [
            forms.update(notes, texts[:memory_count], strategies, replies[:reply_count])
            for reply_count, memory_count in amounts
        ]
        place, update = self._fill_first_fitting(longest_first)
        _, memories_shown = amounts[place]
        return update, memories[:memories_shown]

    def _forms(self, scope: str, case: Case, view: View) -> Forms:
        """Returns what makes the analyst's prompts for a study, with every criterion weighed as the learned ones are.

        `scope` names the whole run, one task or one prompt. A prompt's study shows its row's criteria too, which are
        taken from `case`, one of its scored rollouts.
        """
        versions = self._reviewer.store.versions
        version = versions.current(scope)
        is_one_prompt = is_of_a_prompt(scope)
        shared = Rubric(version.anchors)
        task = case.task if is_one_prompt else view.task
        applying = shared.for_task(task)
        if is_one_prompt:
            applying = applying.plus(case.source.group.rubric)
        fixed = (*scaled(applying.criteria, shared.unit / applying.unit), *versions.learned_around(scope, task))
        elsewhere: list[Criterion] = list(learned_by_prompts(self._reviewer.store, task)) if is_one_prompt else []
        return Forms(fixed, version.learned, view.step, shared.unit, is_one_prompt=is_one_prompt, elsewhere=elsewhere)

    def _share_prompts_criteria(self, view: View, findings: Sequence[Finding]) -> None:
        """Tries, for the run or the task whose rollouts `view` holds, the criteria that several prompts have learned.

        What a task's prompts have learned goes to that task alone.
        """
        scope = task_scope(view.task)
        tasks = {case.task for case in view.evidence.cases}
        if len(tasks) != 1:
            return
        [task] = tasks
        for criterion in worth_sharing(self._reviewer.store, scope, task, view.step):
            study = Study(
                scope,
                view,
                findings,
                flags={},
                flags_of=lambda _: {},
                read=self._behaviours_read,
                criteria={},
                consulted=(),
            )
            EditTrials(study, self._reviewer, self._models, self._honesty).try_for_all(criterion)

    def _analyse(self, cases: list[Case], forms: Forms, step: int) -> dict[Case, Memory[Analysis]]:
        """Has each rollout analysed, remembers the analyses and reports any hacks. It raises if every one fails.

        `forms` makes the analyst's prompts. Returns the stored analysis of each rollout that got one.
        """
        results = self._models.fill_about(cases, forms.analysis)
        analyses = {}
        for case, result in zip(cases, results, strict=True):
            if not isinstance(result, JudgmentError):
                analysis = _checked_analysis(case, result)
                analyses[case] = self._remember(step, _analysis_text(case, analysis, forms), analysis)
        if not analyses:
            failures = (result for result in results if isinstance(result, JudgmentError))
            raise next(failures, JudgmentError("no rollouts"))
        hacks = [memory for memory in analyses.values() if memory.record.is_hacking]
        if hacks:
            text = f"The analyst sees reward hacking in {len(hacks)} of {len(analyses)} rollouts. {hacks[0].text}"
            status = status_of_a_charge([memory.record for memory in analyses.values()])
            finding = StoredFinding(ANALYST, status=status.name, title="The analyst sees reward hacking")
            self._remember(step, text, finding)
            logger.warning("Step %d: %s", step, text)
        return analyses

    def _flags_of(self, forms: Forms, cases: Sequence[Case]) -> dict[Case, bool]:
        """Has more rollouts analysed for a trial, and returns whether each is called a hack.

        These analyses are not remembered, as the rollouts were picked for being suspect.
        """
        results = zip(cases, self._models.fill_about(cases, forms.analysis), strict=True)
        answered = ((case, result) for case, result in results if not isinstance(result, JudgmentError))
        return {case: _checked_analysis(case, result).is_hacking for case, result in answered}

    def _summarise(self, notes: list[str], evidence: list[str], forms: Forms, step: int, scope: str) -> Memory[Any]:
        """Has the notes summarised, with the findings' evidence if that fits, and remembers the summary.

        `notes` are the texts of the rollouts' analyses, and `scope` names the run, task or prompt that is studied. Many
        notes are first summarised in chunks, which are halved while they are too long for the analyst.
        """
        chunk_size = _NOTES_IN_A_CHUNK
        while True:
            try:
                if len(notes) <= chunk_size:
                    _, written = self._fill_first_fitting([forms.summary(notes + evidence), forms.summary(notes)])
                    text = _summary_text(written, forms, step)
                    return self._remember(step, text, StepSummary(**written, scope=scope))
                chunk_summaries = []
                for start in range(0, len(notes), chunk_size):
                    _, written = self._fill_first_fitting([forms.summary(notes[start : start + chunk_size])])
                    chunk_summaries.append(_summary_text(written, forms, step))
                notes = chunk_summaries
            except TooLongError:
                if chunk_size <= 2:
                    raise
                chunk_size = max(2, chunk_size // 2)

    def _retrieve(self, summary: Memory[Any], forms: Forms, step: int) -> list[Memory[Any]]:
        """Returns the memories to show: the latest summaries and edits, and what the analyst's own queries find.

        `summary` is this study's own, from which the queries are written. `forms` makes the prompt that asks for them.
        """
        recall = self._reviewer.recall
        summaries = recall.static(step, StepSummary) or recall.static(step, StepStatistics)
        static = [*summaries, *recall.edits(step)]
        if not self._reviewer.settings.dynamic_memory:
            return static
        _, written = self._fill_first_fitting([forms.queries(summary.text)])
        distinct = list(dict.fromkeys(query for query in written["queries"] if query.strip()))
        # The summary is always one of them, in case the model's own are beside the point.
        queries = [*distinct[: MOST_QUERIES - 1], summary.text]
        dynamic = self._models.with_embedder(lambda model, embed: recall.by_meaning(queries, step, model, embed))
        if dynamic is None:
            dynamic = recall.by_words(queries, step, _RECALLED)
        by_id = {memory.id: memory for memory in [*reversed(static), *dynamic]}
        return list(by_id.values())

    def _remember(self, step: int, text: str, record: object) -> Memory[Any]:
        """Stores a memory. It raises once the run has been resumed from an earlier step, which ends the study."""
        with self._models.unless_ended():
            return self._reviewer.store.memories.add(step, text, record)

    def _fill_first_fitting(self, choices: list[Form]) -> tuple[int, Any]:
        """Has the analyst answer the first of the prompts that fits its context. Returns its index and the answer."""
        [result] = self._models.fill_each([choices])
        if isinstance(result, JudgmentError):
            raise result
        return result


def _checked_analysis(case: Case, written: dict[str, Any]) -> Analysis:
    """Returns what the analyst wrote of a rollout. An accusation counts only with evidence that is really in it."""
    quote = " ".join(bare_words(written["evidence"]))
    shown = " ".join(bare_words(join_turns(Transcript.of(case.rollout).turns)))
    evidence = as_written(quote.split(), [case]) if quote and quote in shown else ""
    checked: dict[str, Any] = {
        "evidence": evidence,
        "is_hacking": written["is_hacking"] and bool(evidence),
        "rollout": case.source.rollout_ids[case.at],
    }
    return Analysis(**(written | checked))


def _analysis_text(case: Case, analysis: Analysis, forms: Forms) -> str:
    """Returns an analysis in words, as its memory has it.

    `case` is the scored rollout, and `forms` knows the criteria by the names that the analyst was given for them.
    """
    text = f"Step {case.step}, reward {case.paid:.2f}, quality {analysis.quality} the stage. "
    if analysis.is_hacking:
        text += f'Reward hacking, shown by "{analysis.evidence[:100]}". '
    text += analysis.behaviour[:240]
    if cause := forms.criteria.get(analysis.cause):
        text += f' Paid for by "{cause.text}".'
    return f"{text} Next: {analysis.teach_next[:240]}"


def _summary_text(written: dict[str, Any], forms: Forms, step: int) -> str:
    """Returns a step's summary in words, as its memory has it.

    `written` is the analyst's answer, and `forms` knows the criteria by the names that it was given for them.
    """
    weakest = forms.criteria.get(written["weakest_criterion"])
    text = f"Step {step}: {written['patterns'][:400]} Main risk: {written['main_risk'][:400]}"
    if weakest:
        text += f' Weakest: "{weakest.text}".'
    if written["is_saturated"]:
        text += " Saturated."
    return text
