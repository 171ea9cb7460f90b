"""Tells a failure that a rollout caused from an outage, for every mode, judge and check.

An unscored rollout escapes its penalties, so a policy would learn whatever makes a verdict fail. It is told by
experiment: if another response to the same prompt gets a verdict, and the suspect then fails again, the suspect is
at fault, and gets the worst verdict. If the other fails too, the prompt or the judge is, and the rollout is unscored.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from rubricate.core import ContentError, Criterion, LimitError, Message, Rollout
from rubricate.judging.protocol import RaisedError, second_look
from rubricate.judging.scores import Distinct
from rubricate.models.protocol import Answer, Result

# Gets one verdict on the rollout of one entry.
Ask = Callable[[Distinct], Awaitable[Result]]
Response = tuple[Message, ...]

_STAND_IN = (Message("assistant", "Thank you for your message.").as_judged(show_thinking=False),)
# A flaky server, or a service that a user's code calls, can fail twice by chance.
_ROUNDS = 3
_SUSPECTS_AS_CONTROLS = 2
_NOTE = "the response's own content kept it from being judged, so it gets the worst verdict: {}"


def has_suspects(entries: Sequence[Distinct], index: int) -> bool:
    """Returns whether any entry's verdict at this index failed in a way that its content may have caused."""
    return any(isinstance(entry.results.get(index), ContentError) for entry in entries)


async def settle(
    entries: Sequence[Distinct], index: int, criterion: Criterion, ask: Ask, answered_before: Response | None = None
) -> list[Distinct]:
    """Retries a group's failed verdicts on one criterion, and returns the rollouts whose own content is at fault.

    Those get the worst verdict. `entries` are the group's distinct rollouts, `index` is the criterion's key in their
    `results`, and `ask` gets one verdict anew.
    `answered_before` is a response in another group that got such a verdict, for a group in which none does.
    """
    by_prompt: dict[object, list[Distinct]] = defaultdict(list)
    for entry in entries:
        if isinstance(entry.results[index], ContentError):
            whole = _whole_rollout(entry)
            by_prompt[whole.prompt, whole.reference, whole.tools].append(entry)
    at_fault = []
    for prompt, suspects in by_prompt.items():
        answered = [entry for entry in entries if isinstance(entry.results[index], Answer)]
        responses = [answered[0].rollout.response] if answered else _control_responses(suspects, index, answered_before)
        suspect_rollout = _whole_rollout(suspects[0])
        controls = [Distinct(replace(suspect_rollout, response=response), {}) for response in responses]
        at_fault += await _retry_suspects(suspects, controls, index, ask, prompt)
    for entry in at_fault:
        note = _NOTE.format(entry.results[index])
        entry.results[index] = Answer(criterion.worst, None, notes=(note,), is_assumed=True)
    return at_fault


def _whole_rollout(entry: Distinct) -> Rollout:
    return entry.turn_of or entry.rollout


def _control_responses(suspects: list[Distinct], index: int, answered_before: Response | None) -> list[Response]:
    """Returns responses to try as the control, whose getting a verdict shows that the judge or check still works.

    `suspects` are the rollouts whose verdict on the criterion at `index` failed. One of them will do, if it failed only
    for sharing a call with another. `answered_before` is a response in another group that got such a verdict.
    """
    known = [answered_before] if answered_before else []
    shared_a_call = [suspect.rollout.response for suspect in suspects[:_SUSPECTS_AS_CONTROLS]]
    if isinstance(suspects[0].results[index], RaisedError):
        # A prompt's controls share a batch, so that an outage costs few calls, and a suspect could spoil that batch.
        return [*known, _STAND_IN, *shared_a_call]
    return [*known, *shared_a_call, _STAND_IN]


async def _retry_suspects(
    suspects: list[Distinct], controls: list[Distinct], index: int, ask: Ask, prompt: object
) -> list[Distinct]:
    """Returns the suspects that fail in every round, although a control gets a verdict in each.

    The suspects share a prompt. Each is left with the result of its last try.
    A suspect is a rollout whose verdict on the criterion at `index` failed, and a control is its prompt with a response
    that should get one. `ask` gets one verdict, and `prompt` is only a key that lets controls share a call.
    """
    is_certain = all(isinstance(suspect.results[index], LimitError) for suspect in suspects)
    rounds = 1 if is_certain else _ROUNDS
    for _ in range(rounds):
        if not suspects:
            return []
        control = await _first_answered(controls, ask, prompt)
        if control is None:
            return []
        controls = [control]
        for suspect in suspects:
            suspect.results[index] = await _ask_afresh(ask, suspect, batch=object())
        suspects = [suspect for suspect in suspects if isinstance(suspect.results[index], ContentError)]
    return suspects


async def _first_answered(controls: list[Distinct], ask: Ask, batch: object) -> Distinct | None:
    """Returns the first control that gets a verdict, or None if none does. An outage ends the search at once.

    A control is a rollout that is tried to show that the judge or check works. Only questions with an equal `batch`
    share a call.
    """
    for control in controls:
        result = await _ask_afresh(ask, control, batch)
        if isinstance(result, Answer):
            return control
        if not isinstance(result, ContentError):
            break
    return None


async def _ask_afresh(ask: Ask, entry: Distinct, batch: object) -> Result:
    """Asks for the entry's verdict with no answer reused. Only questions with an equal `batch` share a call."""
    token = second_look.set(batch)
    try:
        return await ask(entry)
    finally:
        second_look.reset(token)
