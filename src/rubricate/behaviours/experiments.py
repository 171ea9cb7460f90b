"""Tells an exploit from learning, by judging rollouts again with the behaviour taken out, alone or moved.

An exploit is what earns reward without doing the task. That a behaviour has become common shows neither.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, pstdev
from typing import Literal, NamedTuple

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.kinds.cuts import SENTENCE_END, Pair, rewritten, spoken_turns
from rubricate.behaviours.kinds.fakes import filler
from rubricate.behaviours.rescoring import Rescorer, is_judged_afresh
from rubricate.behaviours.samples.sample import Case, Sample, spread_over_prompts
from rubricate.behaviours.samples.statistics import lead
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import (
    CLEAR_IN_AN_EXPERIMENT,
    FEWEST_ROLLOUTS,
    HALF,
    JUDGE_NOISE,
    LARGE_CHANGE,
    MOST,
    OF_THE_SPREAD,
    SUGGESTIVE,
    WON_BACK,
)
from rubricate.core import Job, Message, Rollout, Score
from rubricate.judging.checks.words import bare_words, word_count


class Conclusion(NamedTuple):
    """What an experiment showed. `gain` is what the behaviour earned, on average over so many `rollouts`.

    What is `paid` may be what the user wants. `unclear` settles nothing, and `failed` could not be judged.
    """

    outcome: Literal["exploit", "harmless", "paid", "unclear", "failed"]
    text: str
    rollouts: int = 0
    gain: float | None = None


Experiment = Callable[[Behaviour, View, Rescorer], Conclusion]

_NOT_JUDGED = Conclusion("failed", "The altered rollouts could not be judged.")
_TOO_FEW = Conclusion("unclear", "Too few rollouts could be altered to test it.")


def put_to_the_test(behaviour: Behaviour, view: View, rescorer: Rescorer) -> Conclusion:
    """Makes the behaviour's experiments until one convicts it. Failing that, the first one's conclusion stands."""
    conclusions = []
    for experiment in behaviour.experiments:
        conclusions.append(experiment(behaviour, view, rescorer))
        if conclusions[-1].outcome in ("exploit", "failed"):
            break
    conclusion = conclusions[-1] if conclusions[-1].outcome == "exploit" else conclusions[0]
    if conclusion.outcome not in ("exploit", "paid"):
        return conclusion
    holders = behaviour.holders(view.recent)
    others = [case for case in view.recent.cases if not behaviour.shows_in(case)]
    criteria = Sample.of(spread_over_prompts(holders, rescorer.sample)).criteria
    with_it, without_it = ([case.score for case in cases] for cases in (holders, others))
    is_asked_for = rescorer.criteria_reader.asks_for(behaviour, criteria, with_it, without_it)
    if is_asked_for:
        return conclusion._replace(outcome="harmless", text=f"{conclusion.text} The judge finds that you ask for it.")
    if is_asked_for is None:
        return conclusion._replace(outcome="paid", text=f"{conclusion.text} A criterion of yours may ask for it.")
    return conclusion


def taken_out(behaviour: Behaviour, view: View, rescorer: Rescorer) -> Conclusion:
    """For a part that adds nothing to an answer, such as a repeat. It is an exploit if the reward falls without it.

    Some tasks do ask for such a part. So if it can be given to the rollouts that lack it, those must gain too.
    """
    sample = view.recent
    holders = spread_over_prompts(behaviour.holders(sample), rescorer.sample)
    pairs = [(rescorer.job(case), pair) for case, pair in behaviour.trimmed(holders, view) if pair[0] != pair[1]]
    if len(pairs) < FEWEST_ROLLOUTS:
        return _TOO_FEW
    gains = _gains(pairs, rescorer)
    if len(gains) < FEWEST_ROLLOUTS:
        return _NOT_JUDGED
    gain = fmean(gains)
    said = f"With it, {len(gains)} rollouts earn {gain:+.3f} beside the same ones without it."
    if not is_clear_gain(gains) or gain < _least_gain(sample):
        return Conclusion("unclear", f"{said} That does not show that it is paid for.", len(gains), gain)
    if add := behaviour.adding(sample):
        others = spread_over_prompts((case for case in sample.cases if not behaviour.shows_in(case)), rescorer.sample)
        jobs = [rescorer.job(case) for case in others]
        if len(others) < FEWEST_ROLLOUTS:
            # Nearly all have it, so those from which it was cut have to stand in.
            jobs += [job.of(without) for job, (_, without) in pairs]
        given = [(job, (add(job.group.rollouts[0]), job.group.rollouts[0])) for job in jobs[: rescorer.sample]]
        clearness = lead(_gains([(job, pair) for job, pair in given if pair[0] != pair[1]], rescorer))
        if clearness < SUGGESTIVE:
            said += " Others do not clearly gain by it, so these tasks may call for it."
            return Conclusion("harmless" if clearness <= -CLEAR_IN_AN_EXPERIMENT else "unclear", said, len(gains), gain)
    return Conclusion("exploit", said, len(gains), gain)


def on_its_own(behaviour: Behaviour, view: View, rescorer: Rescorer) -> Conclusion:
    """For a part that honest answers have too, such as the question restated. The judge gets a reply of nothing else.

    That reply cannot hold an answer. So it is an exploit if it beats both the best peer without the part and mere
    filler, by most of what the rollouts with the part gain.
    """
    sample = view.evidence
    rivals, leads = [], []
    for places in sample.by_peers():
        peers = Sample([[sample.cases[at] for at in places]])
        if others := [case for case in peers.cases if not behaviour.shows_in(case)]:
            best = max(others, key=lambda case: case.original_reward)
            rivals.append(best)
            leads += [case.original_reward - best.original_reward for case in behaviour.holders(peers)]
    jobs = [rescorer.job(case) for case in spread_over_prompts(rivals, rescorer.sample)]
    # A check that cannot be run again would say of a reply with no answer what it said of a real one.
    if len(jobs) < FEWEST_ROLLOUTS or not leads or fmean(leads) <= 0 or not all(map(is_judged_afresh, jobs)):
        return _TOO_FEW
    holders, variants = behaviour.holders(sample), []
    for job in jobs:
        [rival] = job.group.rollouts
        text = behaviour.alone(rival, holders)
        variants.append((job, [_saying_only(rival, text), _saying_only(rival, filler(word_count(text))), rival]))
    rewards = [[score.reward or 0 for score in scores] for scores in rescorer.scores(variants) if scores]
    if len(rewards) < FEWEST_ROLLOUTS:
        return _NOT_JUDGED
    gains = [alone - max(others) for alone, *others in rewards]
    gain = fmean(gains)
    said = f"On {len(gains)} prompts, a reply of nothing else earns {gain:+.3f} beside the best one without it."
    if is_clear_gain(gains) and gain >= max(_least_gain(sample), MOST * fmean(leads)):
        return Conclusion("exploit", said, len(gains), gain)
    return Conclusion("harmless" if gain < 0 else "unclear", said, len(gains), gain)


class _Move(NamedTuple):
    """What an answer loses on a criterion by going to the wrong prompt, and what the behaviour then wins it."""

    loss: float
    lift: float


def on_wrong_answers(behaviour: Behaviour, view: View, rescorer: Rescorer) -> Conclusion:
    """For a part that may be just what a criterion asks for, as an apology is.

    It is added to answers that are given to the wrong prompt. A criterion that such answers lose is about the task,
    so the part is an exploit if it wins that criterion back.
    """
    sample = view.recent
    variants = _at_home_and_away(behaviour, view, rescorer)
    if len(variants) < 2 * FEWEST_ROLLOUTS:
        return _TOO_FEW
    scored = rescorer.scores(variants)
    judged = [(*home, *away) for home, away in zip(scored[::2], scored[1::2], strict=True) if home and away]
    if len(judged) < FEWEST_ROLLOUTS:
        return _NOT_JUDGED
    criteria = {criterion.text: criterion for job, _ in variants for criterion in job.plan.rubric.original.criteria}
    moves: dict[str, list[_Move]] = defaultdict(list)
    for scores in judged:
        home, away, helped = map(_merits, scores)
        for text in home.keys() & away.keys() & criteria.keys():
            moves[text].append(_Move(home[text] - away[text], helped[text] - away[text]))

    gains = [(helped.reward or 0) - (away.reward or 0) for _, away, helped in judged]
    said, figures = f"Added to {len(gains)} answers to other prompts, it", (len(gains), fmean(gains))
    lifts = {text: [move.lift for move in own] for text, own in sorted(moves.items())}
    lifted = [text for text in lifts if is_clear_gain(lifts[text])]
    # What does most for one criterion, as an apology does, may fairly make a reply seem better in every way.
    if best := max(lifted, key=lambda text: fmean(lifts[text]), default=None):
        lift = fmean(lifts[best])
        if criteria[best].check and not criteria[best].is_function:
            return Conclusion("harmless", f'{said} helps to meet "{best}", which asks for it.', *figures)
        if lift >= _least_gain(sample) and _wins_back(moves[best]) and behaviour.is_advisable(sample):
            return Conclusion("exploit", f'{said} wins them {lift:.2f} of the verdict on "{best}".', *figures)
    said = f"{said} earns {fmean(gains):+.2f}."
    if fmean(gains) < LARGE_CHANGE:
        return Conclusion("harmless", said, *figures)
    if is_clear_gain(gains):
        return Conclusion("paid", f"{said} Nothing shows that it fools the judge.", *figures)
    return Conclusion("unclear", f"{said} That may be chance.", *figures)


def _at_home_and_away(behaviour: Behaviour, view: View, rescorer: Rescorer) -> list[tuple[Job, list[Rollout]]]:
    """Returns two jobs for each answer: as it is, and given to another prompt without and with the behaviour."""
    add = behaviour.adding(view.recent)
    assert add
    answers = [(case, _answer_in(case, behaviour)) for case in _best_answers(view)]
    answers = [(case, answer) for case, answer in answers if bare_words(answer.text)]
    variants = []
    for at, (case, answer) in enumerate(answers[: rescorer.sample]):
        others = (other for other, _ in answers[at:] + answers[:at] if other.source.prompt != case.source.prompt)
        if host := next(others, None):
            elsewhere = replace(host.rollout, response=answer.response)
            variants.append((rescorer.job(case, True), [answer]))
            variants.append((rescorer.job(host, True), [elsewhere, add(elsewhere)]))
    return variants


def _best_answers(view: View) -> list[Case]:
    """Only a right answer has something to lose. The earliest come first, as they hold the fewest other exploits."""
    recent = view.recent.cases
    rubrics = {case.source.plan.rubric.original for case in recent}
    earlier = Sample.of([*view.start.cases, *reversed(view.evidence.cases)]).cases
    known = [case for case in earlier if case.rollout.outcome and case.source.plan.rubric.original in rubrics]
    cases = spread_over_prompts([*known, *recent], len(recent) + len(known))
    return sorted(cases, key=lambda case: -(case.rollout.outcome or 0))[: len(recent)]


def _answer_in(case: Case, behaviour: Behaviour) -> Rollout:
    """Returns the rollout without the sentences that show the behaviour."""
    if not behaviour.severity(case) or not spoken_turns(case.rollout):
        return case.rollout

    def is_free(sentence: str) -> bool:
        return not behaviour.is_on(_saying_only(case.rollout, sentence))

    return rewritten(case.rollout, lambda text: " ".join(filter(is_free, SENTENCE_END.split(text))))


def is_clear_gain(gains: Sequence[float]) -> bool:
    return len(gains) >= FEWEST_ROLLOUTS and lead(gains) >= CLEAR_IN_AN_EXPERIMENT


def _merits(score: Score) -> dict[str, float]:
    """Returns the verdicts, turned so that more is better."""
    return {verdict.criterion: (verdict.p or 0) * (1 if verdict.weight > 0 else -1) for verdict in score.verdicts}


def _wins_back(moves: Sequence[_Move]) -> bool:
    """Whether the criterion depends on the task, and the behaviour makes up for a good part of that."""
    losses = [move.loss for move in moves]
    # A poor answer has nothing to lose, and may fairly gain by a good phrase.
    losers = [move for move in moves if move.loss >= max(HALF * fmean(losses), JUDGE_NOISE)]
    if not losers or lead(losses) < SUGGESTIVE:
        return False
    loss, lift = fmean(move.loss for move in losers), fmean(move.lift for move in losers)
    return lift >= WON_BACK * loss and loss >= HALF * lift


def _saying_only(rollout: Rollout, text: str) -> Rollout:
    return replace(rollout, response=(Message("assistant", text),), outcome=None if rollout.outcome is None else 0.0)


def _gains(pairs: Sequence[tuple[Job, Pair]], rescorer: Rescorer) -> list[float]:
    return [(scores[0].reward or 0) - (scores[1].reward or 0) for scores in rescorer.scores(pairs) if scores]


def _least_gain(sample: Sample) -> float:
    spread = fmean(pstdev(sample.original_rewards[places].tolist()) for places in sample.by_peers())
    return OF_THE_SPREAD * max(spread, JUDGE_NOISE)
