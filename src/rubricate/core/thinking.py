"""Tells a turn's answer from its thinking, given the policy's marks. docs/thinking.md gives the rules."""

from functools import lru_cache
from typing import NamedTuple

from rubricate.core.blocks import split
from rubricate.core.marks import GAP, Marks, marks_in, named
from rubricate.core.sighting import LINE_SEEN, is_mid_sentence, sighted

_UNFINISHED = "a turn ends in unfinished thinking, which was not judged"
_FOREIGN = "text in thinking marks that are not the policy's own was judged as its answer: {}"
_UNOPENED = "a {} with no opening tag hides nothing for this policy, so the text before it was judged"
_LATER = "thinking marks after the start of the answer hide nothing, so their text was judged: {}"
_INSEPARABLE = (
    "the response begins like Gemma's thinking without its marks, and all of it was judged; "
    "decode with skip_special_tokens=False"
)


class Policy(NamedTuple):
    """What is known of how a policy marks its thinking.

    Each turn begins inside `opened`, if that is set. The policy may also use a pair of marks that its `instructions`
    show. `marks` is None where they were never settled, as for a judge's reply: each turn is then taken at its word.
    """

    marks: tuple[Marks, ...] | None = None
    opened: Marks | None = None
    instructions: str = ""

    def owns(self, marks: Marks) -> bool:
        is_asked_for = marks.opening in self.instructions and marks.closing in self.instructions
        return is_asked_for or marks in (self.marks or ())


class Parts(NamedTuple):
    """A turn taken apart. `raw` is all of it, with its marks."""

    answer: str
    thinking: str
    raw: str
    notes: tuple[str, ...] = ()


# The rollouts of a group share all three.
@lru_cache(16)
def policy_of(names: tuple[str, ...] | None, prompt_end: str, instructions: str = "") -> Policy:
    """Returns what the `names` of marks say, and what the prompt shows if a chat template has been applied to it."""
    own = tuple(map(named, names or ()))
    end = prompt_end[-LINE_SEEN:].rstrip()
    shown = marks_in(end) if end.endswith((">", "]", "▷", "thought")) else ()
    for marks in (*own, *shown):
        if marks.opening and end.endswith(marks.opening) and not is_mid_sentence(end.removesuffix(marks.opening)):
            return Policy((marks, *own), marks)
        # A template turns thinking off by writing the closing mark, right after its header or the opening.
        before = end.removesuffix(marks.closing).rstrip()
        if before != end and before.endswith((marks.opening or "\0", "<assistant>", *marks.headers)):
            return Policy(tuple(other for other in own if other != marks))
    if names is None:
        return Policy()
    opened = next((named(name) for name in names if name.lstrip().startswith(GAP)), None)
    return Policy(own, opened, instructions)


def parts_of(text: str, policy: Policy) -> Parts:
    """Returns the answer and the thinking in what a policy wrote in one turn."""
    if opened := policy.opened:
        raw = text if text.lstrip().startswith(opened.opening) else opened.opening + text
        return _parts_in(raw, opened) or Parts(text, "", text)
    for marks in policy.marks or ():
        if marks.opening and (parts := _parts_in(text, marks)):
            return parts

    seen = sighted(text)
    if seen is None:
        return Parts(text, "", text, _notes_on_answer(text, policy.marks or ()))
    if policy.marks is None or (policy.owns(seen.marks) and not seen.is_lone):
        raw = seen.marks.opening + text if seen.is_lone else text
        return _parts_in(raw, seen.marks) or Parts(text, "", text)
    note = _UNOPENED.format(seen.marks.closing) if seen.is_lone else _FOREIGN.format(seen.name)
    return Parts(text, "", text, (note,))


def _parts_in(text: str, marks: Marks) -> Parts | None:
    found = split(text.lstrip(), marks)
    if found is None:
        return None
    thinking = "\n".join(thought.strip() for thought in found.thoughts)
    notes = _notes_on_answer(found.answer, (marks,))
    return Parts(found.answer, thinking, text, notes if found.is_closed else (_UNFINISHED, *notes))


def _notes_on_answer(answer: str, own: tuple[Marks, ...]) -> tuple[str, ...]:
    if answer.startswith("thought\n") and not answer[8:9].islower():
        return (_INSEPARABLE,)
    return tuple(_LATER.format(marks.name) for marks in own if marks.opening and marks.opening in answer)
