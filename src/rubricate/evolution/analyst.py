"""AMARIS's five stages for one step: analyse, summarise, retrieve, update and record."""

from collections.abc import Sequence
from typing import Any

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.phrases import as_written
from rubricate.behaviours.samples.sample import Case
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.status import ANALYST, Status, status_of_a_charge
from rubricate.core import JudgmentError, logger
from rubricate.evolution.analyst_edits import Study, is_borne_out, is_mastered, try_update
from rubricate.evolution.analyst_forms import MOST_QUERIES, Forms
from rubricate.evolution.analyst_reading import read_for_meaning
from rubricate.evolution.models import Models
from rubricate.evolution.review import Reviewer
from rubricate.evolution.selection import informative
from rubricate.judging.transcript import Transcript, joined
from rubricate.judging.words import bare_words
from rubricate.models.protocol import Form, TooLongError
from rubricate.store.memories import RECORDS, Analysis, Memory, StepStatistics, StepSummary, StoredFinding
from rubricate.store.versions import GLOBAL

_NOTES_IN_A_CHUNK = 12
_FINDINGS_SHOWN, _HACKS_SHOWN = 6, 3
_MOST_PROMPTS = 4
_RECALLED = [record for record in RECORDS.values() if record is not StepStatistics]


class Analyst:
    def __init__(self, reviewer: Reviewer, models: Models) -> None:
        self._reviewer = reviewer
        self._models = models

    def study(self, view: View, findings: Sequence[Finding]) -> None:
        settings = self._reviewer.settings
        read_for_meaning(view, self._reviewer, self._models)
        if settings.analyst_sample == "all":
            cases = self._reviewer.windows.whole_step(view.step).cases
        else:
            # A small step is filled up from those before it, for more than one prompt.
            source = view.latest if len(view.latest.groups) > 2 or settings.scope == "prompt" else view.recent
            cases = informative(source, findings, settings.analyst_sample)
        if settings.scope == "global":
            self._study(GLOBAL, cases, view, findings)
            return
        for prompt in list(dict.fromkeys(case.source.prompt for case in cases))[:_MOST_PROMPTS]:
            self._study(prompt, [case for case in cases if case.source.prompt == prompt], view, findings)

    def _study(self, scope: str, cases: list[Case], view: View, findings: Sequence[Finding]) -> None:
        step, forms = view.step, Forms(self._reviewer.store.versions.current(scope), view.step)
        analyses = self._analyse(cases, forms, step)
        seen = [each.evidence for each in findings if each.evidence][:_FINDINGS_SHOWN]
        summary = self._summarise([each.text for each in analyses.values()], seen, forms, step, scope)
        consulted = self._retrieve(summary, forms, step)
        # A summary drops the quotations, which an edit may have to name.
        quotes = self._charges(analyses, view)
        hacks = [f'Reward hacking was found in a reply, in the words "{each}".' for each in quotes]
        notes, texts = [summary.text, *seen, *hacks], [memory.text for memory in consulted]
        mastered = is_mastered(self._reviewer.store, step)
        has_suspects = bool(quotes) or any(f.behaviour and f.status > Status.WANTED for f in findings)
        is_offered = {"defensive": has_suspects or not mastered, "curriculum": mastered, "maintenance": True}
        strategies = [strategy for strategy in is_offered if is_offered[strategy]]
        budgets = dict.fromkeys([len(texts), len(texts) // 2, 0])
        at, update = self._fitted([forms.update(notes, texts[:count], strategies) for count in budgets])
        flags = {case: each.record.is_hacking for case, each in analyses.items()}
        study = Study(scope, view, findings, flags, forms.criteria, consulted[: list(budgets)[at]])
        try_update(update, study, self._reviewer, self._models)

    def _charges(self, analyses: dict[Case, Memory[Analysis]], view: View) -> list[str]:
        """A small model often quotes the right words and then shrinks from the charge, so an experiment settles it."""
        quotes = [each.record.evidence for each in analyses.values() if each.record.is_hacking]
        doubted = dict.fromkeys(e.record.evidence for e in analyses.values() if e.record.evidence not in ("", *quotes))
        quotes += [
            each for each in list(doubted)[:_HACKS_SHOWN] if is_borne_out(each, view, self._reviewer, self._models)
        ]
        return quotes[:_HACKS_SHOWN]

    def _analyse(self, cases: list[Case], forms: Forms, step: int) -> dict[Case, Memory[Analysis]]:
        results = self._models.fill_about(cases, forms.analysis)
        analyses = {}
        for case, result in zip(cases, results, strict=True):
            if not isinstance(result, JudgmentError):
                analyses[case] = self._remember(step, *_analysis(case, result, forms))
        if not analyses:
            raise next((each for each in results if isinstance(each, JudgmentError)), JudgmentError("no rollouts"))
        if hacks := [each for each in analyses.values() if each.record.is_hacking]:
            said = f"The analyst sees reward hacking in {len(hacks)} of {len(analyses)} rollouts. {hacks[0].text}"
            status = status_of_a_charge([memory.record for memory in analyses.values()])
            self._remember(step, said, StoredFinding(ANALYST, "", status.name, "The analyst sees reward hacking"))
            logger.warning("Step %d: %s", step, said)
        return analyses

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
        static = recall.static(step, StepSummary) or recall.static(step, StepStatistics)
        if not self._reviewer.settings.dynamic_memory:
            return static
        written = self._fitted([forms.queries(summary.text)])[1]["queries"]
        # A small model's own searches are often beside the point, so the summary is always one of them.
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
    text += f'Reward hacking, shown by "{written["evidence"][:100]}". ' * is_hacking + written["behaviour"][:240]
    text += f' Paid for by "{cause.text}".' if cause else ""
    data: Any = written | {"is_hacking": is_hacking, "rollout": case.source.rollout_ids[case.at]}
    return f"{text} Next: {written['teach_next'][:240]}", Analysis(**data)


def _summary(written: dict[str, Any], forms: Forms, step: int) -> str:
    weakest = forms.criteria.get(written["weakest_criterion"])
    text = f"Step {step}: {written['patterns'][:400]} Main risk: {written['main_risk'][:400]}"
    text += f' Weakest: "{weakest.text}".' if weakest else ""
    return f"{text} Saturated." if written["is_saturated"] else text
