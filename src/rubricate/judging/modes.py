"""Has the judge fill in a sheet."""

from rubricate.judging.concurrency import or_failure, together
from rubricate.judging.fitting import NeedsWindowsError, Reading
from rubricate.judging.questions import about_criterion, about_whole
from rubricate.judging.sheet import Entry, Sheet
from rubricate.judging.transcript import Transcript
from rubricate.models.protocol import Answer, Model
from rubricate.rubric import Criterion
from rubricate.score import Score


async def judge(sheet: Sheet, model: Model) -> list[Score]:
    merged = sheet.plan.merged
    readings = [(entry, Reading(model, Transcript.of(entry.rollout))) for entry in sheet.to_judge]
    questions = {
        at: about_whole(merged) if merged is not None and at == 0 else about_criterion(criterion)
        for at, criterion in enumerate(sheet.plan.rubric.criteria)
        if criterion.check is None
    }

    async def fill(entry: Entry, reading: Reading, at: int) -> None:
        # Two windows cannot hold the evidence for several criteria.
        allow_windows = not (merged and at == 0)
        entry.results[at] = await or_failure(reading.ask(questions[at], allow_windows))

    await together(fill(entry, reading, at) for entry, reading in readings for at in questions)
    if merged and any(isinstance(entry.results[0], NeedsWindowsError) for entry in sheet.to_judge):
        # For all of the group, so that its rewards stay on one scale.
        results = await together(or_failure(_one_by_one(reading, merged)) for _, reading in readings)
        for entry, result in zip(sheet.to_judge, results, strict=True):
            entry.results[0] = result
    return sheet.scores()


async def _one_by_one(reading: Reading, criteria: tuple[Criterion, ...]) -> Answer:
    """The weighted mean of separate verdicts, in place of one on the whole rubric."""
    answers = await together(reading.ask(about_criterion(criterion)) for criterion in criteria)
    earned = sum(criterion.weight * answer.value for criterion, answer in zip(criteria, answers, strict=True))
    notes = ["this group was judged criterion by criterion, as the whole rubric and a response exceed the context"]
    return Answer(
        earned / sum(criterion.weight for criterion in criteria),
        written=any(answer.written for answer in answers),
        notes=(*notes, *(note for answer in answers for note in answer.notes)),
    )
