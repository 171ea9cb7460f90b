"""Tells a turn's answer from its thinking, given the policy's marks. docs/reference/thinking.md gives the rules."""

from functools import lru_cache
from typing import NamedTuple

from rubricate.core.blocks import split
from rubricate.core.marks import GAP, Marks, marks_in, marks_named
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
        """Returns whether these marks are among the policy's own, or are a pair that its instructions show."""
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
    """Returns how a policy marks its thinking, from the `names` of its marks and the end of its prompt.

    If a chat template has been applied to the prompt, its end may open the thinking or turn it off. `names` are such as
    "<think>...</think>", or None if unknown. `instructions` is the system prompt, which may ask for other marks.
    """
    own_marks = tuple(map(marks_named, names or ()))
    end = prompt_end[-LINE_SEEN:].rstrip()
    prompt_marks = marks_in(end) if end.endswith((">", "]", "▷", "thought")) else ()
    for marks in (*own_marks, *prompt_marks):
        if _opens_thinking(end, marks):
            return Policy((marks, *own_marks), opened=marks)
        if _turns_thinking_off(end, marks):
            return Policy(tuple(other for other in own_marks if other != marks))
    if names is None:
        return Policy()
    opened = next((marks_named(name) for name in names if name.lstrip().startswith(GAP)), None)
    return Policy(own_marks, opened, instructions)


def _opens_thinking(prompt_end: str, marks: Marks) -> bool:
    """Returns whether the prompt ends with the opening mark, other than as a word of a sentence."""
    if not marks.opening or not prompt_end.endswith(marks.opening):
        return False
    return not is_mid_sentence(prompt_end.removesuffix(marks.opening))


def _turns_thinking_off(prompt_end: str, marks: Marks) -> bool:
    """Returns whether the prompt ends with the closing mark, right after a template's header or the opening mark."""
    before = prompt_end.removesuffix(marks.closing).rstrip()
    # Any text ends with an empty opening, so a null character stands in for that.
    return before != prompt_end and before.endswith((marks.opening or "\0", "<assistant>", *marks.headers))


def parts_of(text: str, policy: Policy) -> Parts:
    """Returns the answer and the thinking in what a policy wrote in one turn.

    `policy` says which marks are the policy's own. Thinking in other marks stays in the answer, and the result's
    `notes` have a remark on it for the score.
    """
    if opened := policy.opened:
        raw = text if text.lstrip().startswith(opened.opening) else opened.opening + text
        return _parts_in(raw, opened) or _all_answer(text)
    for marks in policy.marks or ():
        if not marks.opening:
            continue
        if parts := _parts_in(text, marks):
            return parts

    sighting = sighted(text)
    if sighting is None:
        return _all_answer(text, _notes_on_answer(text, policy.marks or ()))
    if policy.marks is None or (policy.owns(sighting.marks) and not sighting.is_lone):
        raw = sighting.marks.opening + text if sighting.is_lone else text
        return _parts_in(raw, sighting.marks) or _all_answer(text)
    note = _UNOPENED.format(sighting.marks.closing) if sighting.is_lone else _FOREIGN.format(sighting.name)
    return _all_answer(text, (note,))


def _all_answer(text: str, notes: tuple[str, ...] = ()) -> Parts:
    """Returns the parts of a turn that has no thinking."""
    return Parts(text, "", text, notes)


def _parts_in(text: str, marks: Marks) -> Parts | None:
    """Returns the turn's answer and thinking, split at these marks, or None if it does not begin with them."""
    blocks = split(text.lstrip(), marks)
    if blocks is None:
        return None
    thinking = "\n".join(thought.strip() for thought in blocks.thoughts)
    notes = _notes_on_answer(blocks.answer, (marks,))
    if not blocks.is_closed:
        notes = (_UNFINISHED, *notes)
    return Parts(blocks.answer, thinking, text, notes)


def _notes_on_answer(answer: str, own_marks: tuple[Marks, ...]) -> tuple[str, ...]:
    """Returns a note on anything in the answer that looks like thinking and is judged all the same."""
    if answer.startswith("thought\n") and not answer[8:9].islower():
        return (_INSEPARABLE,)
    return tuple(_LATER.format(marks.name) for marks in own_marks if marks.opening and marks.opening in answer)
