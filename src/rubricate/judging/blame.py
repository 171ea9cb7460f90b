"""Tells a failure that a rollout caused from an outage, for every mode, judge and check.

An unscored rollout escapes its penalties, so a policy would learn whatever makes a verdict fail. It is told by
experiment: if another response to the same prompt gets a verdict, and the suspect then fails again, the suspect is
at fault, and gets the worst verdict. If the other fails too, the prompt or the judge is, and the rollout is unscored.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from rubricate.core import ContentError, Criterion, Message, Rollout
from rubricate.judging.protocol import RaisedError, second_look
from rubricate.judging.scores import Distinct
from rubricate.models.protocol import Answer, Result

# Gets one verdict on one rollout.
Ask = Callable[[Rollout], Awaitable[Result]]

_STAND_IN = (Message("assistant", "Thank you for your message.").as_judged(show_thinking=False),)
_CONTROL = "control"
# A user's code may raise because a service that it calls is flaky, so chance has to be ruled out.
_ROUNDS_FOR_USERS_CODE = 3
_NOTE = "the response's own content kept it from being judged, so it gets the worst verdict: {}"


def has_suspects(entries: Sequence[Distinct], at: int) -> bool:
    return any(isinstance(entry.results.get(at), ContentError) for entry in entries)


async def settle(entries: Sequence[Distinct], at: int, criterion: Criterion, ask: Ask) -> list[Distinct]:
    """Looks again at a group's failures on the criterion at one place, and returns the entries that are at fault."""
    by_prompt: dict[object, list[Distinct]] = defaultdict(list)
    for entry in entries:
        whole = entry.turn_of or entry.rollout
        if isinstance(entry.results[at], ContentError):
            by_prompt[whole.prompt, whole.reference, whole.tools].append(entry)
    at_fault = []
    for suspects in by_prompt.values():
        answered = [entry for entry in entries if isinstance(entry.results[at], Answer) and entry not in at_fault]
        at_fault += await _at_fault(suspects, answered, at, ask)
    for entry in at_fault:
        entry.results[at] = Answer(criterion.worst, None, notes=(_NOTE.format(entry.results[at]),))
    return at_fault


async def _at_fault(suspects: list[Distinct], answered: list[Distinct], at: int, ask: Ask) -> list[Distinct]:
    """The suspects share a prompt. Each is left with the result of its last try."""
    whole = suspects[0].turn_of or suspects[0].rollout
    is_users_code = any(isinstance(suspect.results[at], RaisedError) for suspect in suspects)
    # A suspect may have failed only for sharing a call with another.
    responses = [suspect.rollout.response for suspect in suspects]
    if answered:
        responses = [answered[0].rollout.response]
    elif is_users_code:
        # Controls share a batch, so that an outage costs few calls, and a suspect could spoil that batch.
        responses.insert(0, _STAND_IN)
    else:
        responses.append(_STAND_IN)
    controls = [replace(whole, response=response) for response in responses]

    for _ in range(_ROUNDS_FOR_USERS_CODE if is_users_code else 1):
        if not (suspects and await _any_is_answered(controls, ask)):
            return []
        for suspect in suspects:
            suspect.results[at] = await _afresh(ask, suspect.rollout, batch=object())
        suspects = [suspect for suspect in suspects if isinstance(suspect.results[at], ContentError)]
    return suspects


async def _any_is_answered(controls: list[Rollout], ask: Ask) -> bool:
    for control in controls:
        result = await _afresh(ask, control, _CONTROL)
        if not isinstance(result, ContentError):
            return isinstance(result, Answer)
    return False


async def _afresh(ask: Ask, rollout: Rollout, batch: object) -> Result:
    token = second_look.set(batch)
    try:
        return await ask(rollout)
    finally:
        second_look.reset(token)
