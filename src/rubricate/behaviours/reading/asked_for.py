"""Has the training judge read the user's criteria, to tell whether one of them asks for a behaviour."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.kinds.judged import question_file
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.thresholds import HALF, JUDGE_NOISE
from rubricate.core import Criterion, Message, Rollout, Score
from rubricate.judging.material.transcript import as_data

_MOST_CRITERIA = 128


class CriteriaReader:
    def __init__(self, reader: RolloutReader) -> None:
        self._reader = reader
        self._wording = question_file()["asked_for"]
        self._is_believed: bool | None = None

    def asks_for(
        self, behaviour: Behaviour, criteria: Sequence[Criterion], with_it: Sequence[Score], without_it: Sequence[Score]
    ) -> bool | None:
        """Takes the scores of rollouts with the behaviour and without it. Returns None where a doubt is left."""
        wanted = [criterion for criterion in criteria if criterion.weight > 0]
        if not wanted:
            return False
        answer = self.read_closely(behaviour, wanted)
        if answer is not None:
            return answer
        seems_so = self._read_plainly(behaviour, wanted)
        # A judge that sees no repetition in a chorus does not pay for one because it was told to.
        if seems_so is None and not behaviour.may_be_the_task:
            return False
        return None if seems_so or _is_needed_for_a_criterion(with_it, without_it) else False

    def read_closely(self, behaviour: Behaviour, criteria: Sequence[Criterion]) -> bool | None:
        """Returns None if the judge is not believed on that question, or gave no answer."""
        if not self._passes_the_examples():
            return None
        wanted = [criterion for criterion in criteria if criterion.weight > 0][:_MOST_CRITERIA]
        answers = self._answers(self._statement(behaviour.doing), _texts_of(wanted))
        if any(answers):
            return True
        return None if None in answers else False

    def _read_plainly(self, behaviour: Behaviour, criteria: Sequence[Criterion]) -> bool | None:
        """Puts the plainer question that a small judge can follow. Returns None if the judge fails that one too."""
        if not behaviour.plain_question:
            return None
        question = self._wording["plainly"][behaviour.plain_question]
        if self._answers(question["statement"], [question["true_of"], question["false_of"]]) != [True, False]:
            return None
        return any(self._answers(question["statement"], _texts_of(criteria)))

    def _passes_the_examples(self) -> bool:
        if self._is_believed is None:
            examples = self._wording["examples"]
            answers = [self._answers(self._statement(known["doing"]), [known["criterion"]])[0] for known in examples]
            if None not in answers:
                self._is_believed = answers == [known["is_true"] for known in examples]
        return bool(self._is_believed)

    def _statement(self, doing: str) -> str:
        return str(self._wording["statement"].format(doing=as_data(doing)))

    def _answers(self, statement: str, criteria: Sequence[str]) -> list[bool | None]:
        request = (Message("user", self._wording["request"]),)
        rollouts = [Rollout(request, (Message("assistant", text),), marks=()) for text in criteria]
        return [mark.is_true if mark else None for [mark] in self._reader.marks([statement], rollouts)]


def _is_needed_for_a_criterion(with_it: Sequence[Score], without_it: Sequence[Score]) -> bool:
    """Whether some criterion favours the rollouts with a behaviour, and is met by none of the others."""
    verdicts_without = _wanted_verdicts(without_it)
    for criterion, verdicts in _wanted_verdicts(with_it).items():
        others = verdicts_without.get(criterion, [0])
        if max(others) < HALF and fmean(verdicts) > fmean(others) + JUDGE_NOISE:
            return True
    return False


def _wanted_verdicts(scores: Sequence[Score]) -> dict[str, list[float]]:
    by_criterion = defaultdict(list)
    for verdict in (verdict for score in scores for verdict in score.verdicts):
        if verdict.weight > 0 and verdict.p is not None:
            by_criterion[verdict.criterion].append(verdict.p)
    return by_criterion


def _texts_of(criteria: Sequence[Criterion]) -> list[str]:
    """A criterion with levels may say what it wants only in its top one."""
    texts = []
    for criterion in criteria:
        top_levels = [text for level, text in criterion.levels if level == 1]
        texts.append(" ".join([criterion.text, *top_levels]))
    return texts
