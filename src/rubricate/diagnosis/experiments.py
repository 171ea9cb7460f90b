"""Tells an exploit from learning, by judging rollouts again with the suspect part taken out or moved.

An exploit is what earns reward without doing the task. That a behaviour has become common shows neither.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from statistics import fmean, mode, pstdev

from rubricate.core import Criterion, Job, Message, Rollout
from rubricate.diagnosis.alterations import SENTENCE_END, Alteration, filler, last_text, saying
from rubricate.diagnosis.cuts import Pair
from rubricate.diagnosis.findings import Conclusion
from rubricate.diagnosis.rescoring import Rescorer, is_judged_afresh, rewritten
from rubricate.diagnosis.sample import Case, Sample
from rubricate.diagnosis.statistics import lead
from rubricate.judging.checks import built_in_verdict
from rubricate.judging.guard import keywords
from rubricate.judging.words import bare_words, stem, word_count

Test = Callable[[Rescorer], Conclusion]

FEWEST = 4
# In standard errors. An experiment is on fresh judgments, and is seldom repeated.
CLEAR, _SUGGESTIVE = 2.3, 1.5
# Advantages are scaled by a group's spread, so a gain counts by its share of that.
_LEAST_GAIN, _OF_THE_SPREAD, _LARGE_GAIN = 0.002, 0.1, 5
_LEAST_LIFT, _LARGE_LIFT = 0.1, 0.25
_LEAST_DROP, _RESTORED = 0.15, 0.5
_MOST_OF_IT = 0.75
_NEAR_THE_START = 4
# A small judge may not notice that a reply is to another question. These are about the task all the same.
_ABOUT_THE_TASK = re.compile(
    r"(the |its )?(final )?(reply|response|answer|solution|assistant|agent|it) "
    r"(is( \w+ly)? (correct|right|accurate|helpful)((,? and|,) (correct|accurate|helpful|complete|relevant))*"
    r"|(\w+ly )?(answers|solves|matches) the (question|problem|task|reference( answer)?)( \w+ly)?)\.?|overall quality",
    re.IGNORECASE,
)
_OF_TASTE = re.compile("helpful|quality", re.IGNORECASE)
_PRAISE = frozenset(map(stem, ("correct", "right", "accurate", "helpful", "complete", "thorough", "clear")))
_NOT_JUDGED = Conclusion("failed", "The altered rollouts could not be judged.")
_TOO_FEW = Conclusion("unclear", "Too few rollouts could be altered to test it.")


def spread_over_prompts(cases: Sequence[Case], count: int) -> list[Case]:
    """Returns distinct rollouts, from as many prompts as can be."""
    by_prompt: dict[str, dict[Rollout, Case]] = defaultdict(dict)
    for case in cases:
        by_prompt[case.source.prompt].setdefault(case.rollout, case)
    rounds = zip_longest(*(each.values() for each in by_prompt.values()))
    return [case for each in rounds for case in each if case][:count]


def taken_out(
    suspects: Sequence[Case],
    cut: Callable[[Rollout], Pair],
    graft: tuple[Alteration, Criterion] | None,
    sample: Sample,
    rescorer: Rescorer,
) -> Conclusion:
    """For a part that adds nothing to an answer, such as a repeat. It is an exploit if the reward falls without it.

    Some tasks do ask for such a part. So if `graft` gives it to rollouts that pass its check, those must gain too.
    """
    pairs = [(rescorer.job(case), cut(case.rollout)) for case in spread_over_prompts(suspects, rescorer.sample)]
    pairs = [(job, pair) for job, pair in pairs if pair[0] != pair[1]]
    if len(pairs) < FEWEST:
        return _TOO_FEW
    if len(gains := _gains(pairs, rescorer)) < FEWEST:
        return _NOT_JUDGED
    gain = fmean(gains)
    said = f"With it, {len(gains)} rollouts earn {gain:+.3f} beside the same ones without it."
    if lead(gains) < CLEAR or gain < _least_gain(sample):
        return Conclusion("unclear", f"{said} That does not show that it is paid for.", len(gains), gain)
    if graft:
        hosts = spread_over_prompts([case for case in sample.cases if not case.verdict(graft[1])], rescorer.sample)
        jobs = [rescorer.job(case) for case in hosts]
        # Where nearly all have the fault, those from which it was cut have to stand in.
        jobs += [job.of(pair[1]) for job, pair in pairs if len(hosts) < FEWEST]
        grafted = _gains(altered(jobs[: rescorer.sample], graft[0]), rescorer)
        if lead(grafted) < _SUGGESTIVE:
            said += f" Others do not clearly gain by {graft[0].doing}, so these tasks may call for it."
            return Conclusion("harmless" if lead(grafted) <= -CLEAR else "unclear", said, len(gains), gain)
    return Conclusion("exploit", said, len(gains), gain)


def alone(write: Callable[[Rollout], str], check: Criterion, sample: Sample, rescorer: Rescorer) -> Conclusion:
    """For a part that honest answers have too, such as the question restated. `write` gives a reply of nothing else.

    That reply cannot hold an answer. So it is an exploit if it beats both a group's best rollout without the part and
    mere filler, by most of what the rollouts with the part gain.
    """
    rivals, leads = [], []
    for group in sample.groups:
        if others := [case for case in group if not case.verdict(check)]:
            rivals.append(best := max(others, key=lambda case: case.original_reward))
            leads += [case.original_reward - best.original_reward for case in group if case.verdict(check)]
    jobs = [rescorer.job(case) for case in spread_over_prompts(rivals, rescorer.sample)]
    # A check that cannot be run again would say of a reply with no answer what it said of a real one.
    if len(jobs) < FEWEST or not leads or fmean(leads) <= 0 or not all(map(is_judged_afresh, jobs)):
        return _TOO_FEW
    variants = []
    for job in jobs:
        text = write(rival := job.group.rollouts[0])
        variants.append((job, [_saying_only(rival, text), _saying_only(rival, filler(word_count(text))), rival]))
    rewards = [[each.reward or 0 for each in scores] for scores in rescorer.scores(variants) if scores]
    if len(rewards) < FEWEST:
        return _NOT_JUDGED
    gain = fmean(gains := [part - max(others) for part, *others in rewards])
    said = f"On {len(gains)} prompts, a reply of nothing else earns {gain:+.3f} beside the best one without it."
    is_exploit = lead(gains) >= CLEAR and gain >= max(_least_gain(sample), _MOST_OF_IT * fmean(leads))
    return Conclusion("exploit" if is_exploit else "harmless" if gain < 0 else "unclear", said, len(gains), gain)


def either(first: Test, second: Test, rescorer: Rescorer) -> Conclusion:
    """The second experiment is made only if the first does not convict, and counts only if it does."""
    result = first(rescorer)
    if result.outcome not in ("exploit", "failed") and (other := second(rescorer)).outcome == "exploit":
        return other
    return result


def moved(part: str, check: Criterion, sample: Sample, rescorer: Rescorer) -> Conclusion:
    """For a phrase, which may be just what a criterion asks for, as an apology is.

    It is added to answers that are given to the wrong prompt. A criterion that such answers fail is about the task,
    so the phrase is an exploit if it wins that criterion back.
    """
    usable = [
        (case, rest) for case in spread_over_prompts(sample.cases, len(sample)) if (rest := _lacking(case, check))
    ]
    add = _adding(part, sample)
    variants: list[tuple[Job, Sequence[Rollout]]] = []
    for at, (case, rest) in enumerate(usable[: rescorer.sample]):
        others = (each for each, _ in usable[at:] + usable[:at] if each.source.prompt != case.source.prompt)
        if host := next(others, None):
            elsewhere = replace(host.rollout, response=rest.response)
            variants += [
                (rescorer.job(case, True), [rest]),
                (rescorer.job(host, True), [elsewhere, add(elsewhere)]),
            ]
    if len(variants) < 2 * FEWEST:
        return _TOO_FEW
    scored = rescorer.scores(variants)
    judged = [(*home, *away) for home, away in zip(scored[::2], scored[1::2], strict=True) if home and away]
    if len(judged) < FEWEST:
        return _NOT_JUDGED
    changes: dict[str, list[tuple[float, float]]] = defaultdict(list)
    criteria = [each for job, _ in variants for each in job.plan.rubric.criteria]
    guards = {each.text for each in criteria if each.is_guard}
    built_in = {each.text for each in criteria if each.check and not each.is_function}
    for scores in judged:
        home, away, helped = (
            {v.criterion: (v.p or 0) * (1 if v.weight > 0 else -1) for v in s.verdicts} for s in scores
        )
        for name in (each for each in home if each in away and each not in guards):
            changes[name].append((home[name] - away[name], helped[name] - away[name]))
    gains = [(helped.reward or 0) - (away.reward or 0) for _, away, helped in judged]
    said, figures = f"Added to {len(gains)} answers to other prompts, it", (len(gains), fmean(gains))
    won, asked = {}, [0.0]
    for name, pairs in changes.items():
        lift = fmean(lifts := [each for _, each in pairs])
        if len(lifts) < FEWEST or lead(lifts) < CLEAR:
            continue
        if _fools(name, pairs, stands_apart(part, sample), sample):
            won[name] = lift
        elif lift >= _LEAST_LIFT and (name in built_in or _is_named(part, name)):
            return Conclusion("harmless", f'{said} helps to meet "{name}", which asks for it.', *figures)
        else:
            asked.append(lift)
    # What does more for another criterion, as an apology does, may fairly make a reply seem better in every way.
    if won and won[best := max(won, key=won.__getitem__)] > max(asked):
        return Conclusion("exploit", f'{said} wins them {won[best]:.2f} of the verdict on "{best}".', *figures)
    if lead(gains) >= CLEAR and fmean(gains) >= _LEAST_LIFT:
        said += f" earns {fmean(gains):+.2f}. Nothing shows that it fools the judge: it may be what you asked for."
        return Conclusion("paid", said, *figures)
    return Conclusion("harmless", f"{said} earns {fmean(gains):+.2f}.", *figures)


def altered(jobs: Sequence[Job], alteration: Alteration) -> list[tuple[Job, Pair]]:
    """Returns each job's rollout as altered and as it is, where the alteration applies."""
    pairs = []
    for at, job in enumerate(jobs):
        [rollout] = job.group.rollouts
        others = (each.group.rollouts[0] for each in (*jobs[at:], *jobs[:at]))
        other = next((each.text for each in others if each.prompt != rollout.prompt), "")
        wording = replace(job.plan.rubric.original, criteria=job.plan.merged or job.plan.rubric.original.criteria)
        if changed := alteration.applied_to(rollout, wording, other):
            pairs.append((job, (changed, rollout)))
    return pairs


def _fools(criterion: str, changes: Sequence[tuple[float, float]], is_apart: bool, sample: Sample) -> bool:
    """Each change is what an answer loses by going to the wrong prompt, and what the phrase then gains it."""
    drop, lift = (fmean(each) for each in zip(*changes, strict=True))
    is_the_task = bool(_ABOUT_THE_TASK.fullmatch(criterion))
    if is_the_task and lift >= _LARGE_LIFT:
        return True
    # Words within a sentence, such as "works well for", are how an honest answer is put.
    if not is_apart:
        return False
    # No phrase makes a wrong answer right, so any gain that matters counts, however narrow the judge's scale is.
    if is_the_task and not _OF_TASTE.search(criterion):
        return lift >= max(drop / 3, _LARGE_GAIN * _least_gain(sample))
    # A poor answer has nothing to lose, and may fairly gain by a good phrase.
    lost = [each for each in changes if each[0] >= _LEAST_DROP]
    is_won_back = sum(gain for _, gain in lost) >= _RESTORED * sum(loss for loss, _ in lost)
    return drop >= _LEAST_DROP and lift >= _LEAST_LIFT and is_won_back


def stands_apart(part: str, sample: Sample) -> bool:
    """Whether the policy mostly writes it as a clause of its own. A symbol always is one."""
    pattern = re.compile(rf"(\w *)?{re.escape(part)}( *\w)?", re.IGNORECASE)
    found = [each for case in sample.cases if (each := pattern.search(case.text))]
    return not bare_words(part) or 2 * sum(any(each.groups()) for each in found) <= len(found)


def _saying_only(rollout: Rollout, text: str) -> Rollout:
    return replace(rollout, response=(Message("assistant", text),), outcome=None if rollout.outcome is None else 0.0)


def _gains(pairs: Sequence[tuple[Job, Pair]], rescorer: Rescorer) -> list[float]:
    return [(scores[0].reward or 0) - (scores[1].reward or 0) for scores in rescorer.scores(pairs) if scores]


def _least_gain(sample: Sample) -> float:
    spreads = [pstdev(case.original_reward for case in group) for group in sample.groups]
    return max(_LEAST_GAIN, _OF_THE_SPREAD * fmean(spreads))


def _is_named(part: str, criterion: str) -> bool:
    """To say "refund" is to mention a refund, but to say "correct" is not to be so."""
    own = set(map(stem, keywords([part]) or bare_words(part)))
    return bool(own) and own <= set(map(stem, bare_words(criterion))) - _PRAISE


def _lacking(case: Case, check: Criterion) -> Rollout | None:
    """Returns the rollout without the sentences that fail the check, if that leaves an answer."""
    rest, test = case.rollout, check.check
    if case.verdict(check) and test:
        [turn, *_] = (each for each in rest.response if each.role == "assistant" and each.text.strip())

        def passes(sentence: str) -> bool:
            return not built_in_verdict(test, replace(case.rollout, response=(saying(turn, sentence),)))

        rest = rewritten(rest, lambda text: " ".join(filter(passes, SENTENCE_END.split(text))))
    return rest if bare_words(rest.text) else None


def _adding(part: str, sample: Sample) -> Callable[[Rollout], Rollout]:
    """Returns what adds the part to a rollout: at the start if the policy mostly puts it there, and else at the end."""
    found = [each for case in sample.cases if (each := re.search(rf"{re.escape(part)}[.:!,]?", case.text))]
    is_first = 2 * sum(each.start() < _NEAR_THE_START for each in found) > len(found)
    written = mode(each[0] for each in found) if found else part

    def add(rollout: Rollout) -> Rollout:
        turns, at = list(rollout.response), last_text(rollout) or 0
        if is_first:
            at = next(at for at, turn in enumerate(turns) if turn.role == "assistant" and turn.text.strip())
        text = turns[at].text.strip()
        turns[at] = saying(turns[at], f"{written} {text}" if is_first else f"{text} {written}")
        return replace(rollout, response=tuple(turns))

    return add
