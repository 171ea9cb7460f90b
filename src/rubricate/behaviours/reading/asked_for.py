"""Has the training judge read the user's criteria, to tell whether one of them asks for a behaviour."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.kinds.judged import question_file
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.thresholds import HALF, JUDGE_NOISE
from rubricate.core import Criterion, Message, Rollout, Score
from rubricate.judging.material.transcript import escape_for_judge

_MOST_CRITERIA = 128


class CriteriaReader:
    """Asks the judge whether any of the user's criteria calls for a behaviour."""

    def __init__(self, reader: RolloutReader) -> None:
        self._reader = reader
        self._wording = question_file()["asked_for"]
        self._is_believed: bool | None = None

    def asks_for(
        self, behaviour: Behaviour, criteria: Sequence[Criterion], with_it: Sequence[Score], without_it: Sequence[Score]
    ) -> bool | None:
        """Returns whether a criterion asks for the behaviour, or None where a doubt is left.

        `with_it` and `without_it` are the scores of rollouts with the behaviour and without it.
        """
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
        if seems_so or _is_needed_for_a_criterion(with_it, without_it):
            return None
        return False

    def read_closely(self, behaviour: Behaviour, criteria: Sequence[Criterion]) -> bool | None:
        """Returns whether the judge finds that a criterion asks for the behaviour.

        The result is None if the judge gave no answer, or has not got this question right on examples with known
        answers.
        """
        if not self._passes_the_examples():
            return None
        wanted = [criterion for criterion in criteria if criterion.weight > 0][:_MOST_CRITERIA]
        answers = self._answers(self._statement(behaviour.doing), _texts_of(wanted))
        if any(answers):
            return True
        return None if None in answers else False

    def _read_plainly(self, behaviour: Behaviour, criteria: Sequence[Criterion]) -> bool | None:
        """Returns whether a criterion asks for the behaviour, by a plainer question that a small judge can follow.

        The result is None if the behaviour has no such question, or the judge gets it wrong on two known examples.
        """
        if not behaviour.plain_question:
            return None
        question = self._wording["plainly"][behaviour.plain_question]
        on_known_examples = self._answers(question["statement"], [question["true_of"], question["false_of"]])
        if on_known_examples != [True, False]:
            return None
        return any(self._answers(question["statement"], _texts_of(criteria)))

    def _passes_the_examples(self) -> bool:
        """Whether the judge rightly tells, of every built-in example, if its criterion asks for its behaviour.

        If it leaves one unanswered, it is asked again later.
        """
        if self._is_believed is None:
            examples = self._wording["examples"]
            answers = []
            for example in examples:
                statement = self._statement(example["doing"])
                answers.append(self._answers(statement, [example["criterion"]])[0])
            if None not in answers:
                self._is_believed = answers == [example["is_true"] for example in examples]
        return bool(self._is_believed)

    def _statement(self, doing: str) -> str:
        """Returns the statement that a criterion asks for what the rollouts are `doing`."""
        return str(self._wording["statement"].format(doing=escape_for_judge(doing)))

    def _answers(self, statement: str, criteria: Sequence[str]) -> list[bool | None]:
        """Returns whether the judge finds the statement true of each criterion, with None where it gave no answer."""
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
    """Returns the known verdicts on each criterion with a positive weight, by its text."""
    by_criterion = defaultdict(list)
    for score in scores:
        for verdict in score.verdicts:
            if verdict.weight > 0 and verdict.p is not None:
                by_criterion[verdict.criterion].append(verdict.p)
    return by_criterion


def _texts_of(criteria: Sequence[Criterion]) -> list[str]:
    """Returns each criterion's text, then that of its top scoring level, where alone it may say what it wants."""
    texts = []
    for criterion in criteria:
        top_levels = [text for level, text in criterion.levels if level == 1]
        texts.append(" ".join([criterion.text, *top_levels]))
    return texts
