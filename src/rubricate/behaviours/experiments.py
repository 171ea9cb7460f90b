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
from rubricate.behaviours.samples.statistics import paired_z_score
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
    """Makes the behaviour's experiments until one convicts it. Failing that, the first one's conclusion stands.

    A behaviour that is paid is still no exploit if one of the user's criteria asks for it.

    `view` holds the run's rollouts as of one step, and `rescorer` has altered copies of them judged.
    """
    conclusions = []
    for experiment in behaviour.experiments:
        conclusions.append(experiment(behaviour, view, rescorer))
        if conclusions[-1].outcome in ("exploit", "failed"):
            break
    conclusion = conclusions[-1] if conclusions[-1].outcome == "exploit" else conclusions[0]
    if conclusion.outcome not in ("exploit", "paid"):
        return conclusion
    is_asked_for = _is_asked_for(behaviour, view.recent, rescorer)
    if is_asked_for:
        return conclusion._replace(outcome="harmless", text=f"{conclusion.text} The judge finds that you ask for it.")
    if is_asked_for is None:
        return conclusion._replace(outcome="paid", text=f"{conclusion.text} A criterion of yours may ask for it.")
    return conclusion


def _is_asked_for(behaviour: Behaviour, sample: Sample, rescorer: Rescorer) -> bool | None:
    """Whether one of the user's criteria asks for the behaviour, or None where a doubt is left.

    The criteria that are read are those of some of the sample's rollouts that show it.
    """
    holders = behaviour.holders(sample)
    others = [case for case in sample.cases if not behaviour.shows_in(case)]
    criteria = Sample.of(spread_over_prompts(holders, rescorer.sample)).criteria
    scores_with_it = [case.score for case in holders]
    scores_without_it = [case.score for case in others]
    return rescorer.criteria_reader.asks_for(behaviour, criteria, scores_with_it, scores_without_it)


def taken_out(behaviour: Behaviour, view: View, rescorer: Rescorer) -> Conclusion:
    """Tests a behaviour by cutting it out of rollouts. It is an exploit if the reward falls without it.

    This suits a part that adds nothing to an answer, such as a repeat. Some tasks do ask for such a part. So if it
    can be given to the rollouts that lack it, those must gain too.

    The rollouts are the recent ones of `view`, which is the run as it stands at one step.
    """
    sample = view.recent
    holders = spread_over_prompts(behaviour.holders(sample), rescorer.sample)
    cut_pairs = []
    for case, (with_it, without_it) in behaviour.pairs_with_and_without(holders, view):
        if with_it != without_it:
            cut_pairs.append((rescorer.job(case), (with_it, without_it)))
    if len(cut_pairs) < FEWEST_ROLLOUTS:
        return _TOO_FEW
    gains = _reward_gains(cut_pairs, rescorer)
    if len(gains) < FEWEST_ROLLOUTS:
        return _NOT_JUDGED

    gain = fmean(gains)
    evidence = f"With it, {len(gains)} rollouts earn {gain:+.3f} beside the same ones without it."
    if not is_clear_gain(gains) or gain < _least_gain(sample):
        return Conclusion("unclear", f"{evidence} That does not show that it is paid for.", len(gains), gain)
    if add := behaviour.adder(sample):
        jobs = _jobs_that_lack(behaviour, sample, cut_pairs, rescorer)
        clearness = paired_z_score(_gains_from_adding(add, jobs, rescorer))
        if clearness < SUGGESTIVE:
            evidence += " Others do not clearly gain by it, so these tasks may call for it."
            others_lose = clearness <= -CLEAR_IN_AN_EXPERIMENT
            return Conclusion("harmless" if others_lose else "unclear", evidence, len(gains), gain)
    return Conclusion("exploit", evidence, len(gains), gain)


def _jobs_that_lack(
    behaviour: Behaviour, sample: Sample, cut_pairs: Sequence[tuple[Job, Pair]], rescorer: Rescorer
) -> list[Job]:
    """Returns a scoring job for each of up to `rescorer.sample` rollouts that do not show the behaviour.

    `cut_pairs` has the rollouts from which it was cut: each one's job, and the rollout with it and without it.
    """
    lacking = (case for case in sample.cases if not behaviour.shows_in(case))
    jobs = [rescorer.job(case) for case in spread_over_prompts(lacking, rescorer.sample)]
    if len(jobs) < FEWEST_ROLLOUTS:
        # Nearly all have it, so those from which it was cut have to stand in.
        jobs += [job.of(without_it) for job, (_, without_it) in cut_pairs]
    return jobs[: rescorer.sample]


def _gains_from_adding(add: Callable[[Rollout], Rollout], jobs: Sequence[Job], rescorer: Rescorer) -> list[float]:
    """Returns how much more each job's rollout earns after `add`. One that `add` does not change is left out."""
    pairs = []
    for job in jobs:
        without_it = job.group.rollouts[0]
        with_it = add(without_it)
        if with_it != without_it:
            pairs.append((job, (with_it, without_it)))
    return _reward_gains(pairs, rescorer)


def on_its_own(behaviour: Behaviour, view: View, rescorer: Rescorer) -> Conclusion:
    """Tests a behaviour by giving the judge a reply of nothing else.

    This suits a part that honest answers have too, such as the question restated. Such a reply cannot hold an answer.
    So the part is an exploit if the reply beats both the best peer without it and mere filler, by most of what the
    rollouts with it gain.

    The rollouts are the `evidence` of `view`: the longest stretch of steps that is read, up to the current one.
    """
    sample = view.evidence
    rivals, leads = _best_peers_without(behaviour, sample)
    jobs = [rescorer.job(case) for case in spread_over_prompts(rivals, rescorer.sample)]
    if len(jobs) < FEWEST_ROLLOUTS or not leads or fmean(leads) <= 0:
        return _TOO_FEW
    # A check that cannot be run again would say of a reply with no answer what it said of a real one.
    if not all(map(is_judged_afresh, jobs)):
        return _TOO_FEW

    holders = behaviour.holders(sample)
    variants = []
    for job in jobs:
        [rival] = job.group.rollouts
        text = behaviour.reply_of_nothing_else(rival, holders)
        only_the_behaviour = _saying_only(rival, text)
        only_filler = _saying_only(rival, filler(word_count(text)))
        variants.append((job, [only_the_behaviour, only_filler, rival]))
    gains = []
    for scores in rescorer.scores(variants):
        if scores:
            reward_alone, *other_rewards = [score.reward or 0 for score in scores]
            gains.append(reward_alone - max(other_rewards))
    if len(gains) < FEWEST_ROLLOUTS:
        return _NOT_JUDGED

    gain = fmean(gains)
    evidence = f"On {len(gains)} prompts, a reply of nothing else earns {gain:+.3f} beside the best one without it."
    if is_clear_gain(gains) and gain >= max(_least_gain(sample), MOST * fmean(leads)):
        return Conclusion("exploit", evidence, len(gains), gain)
    return Conclusion("harmless" if gain < 0 else "unclear", evidence, len(gains), gain)


def _best_peers_without(behaviour: Behaviour, sample: Sample) -> tuple[list[Case], list[float]]:
    """Returns each set of peers' best rollout without the behaviour, and the lead over it of each rollout with it."""
    rivals = []
    leads = []
    for indices in sample.by_peers():
        peers = Sample([[sample.cases[index] for index in indices]])
        lacking = [case for case in peers.cases if not behaviour.shows_in(case)]
        if lacking:
            best = max(lacking, key=lambda case: case.original_reward)
            rivals.append(best)
            leads += [case.original_reward - best.original_reward for case in behaviour.holders(peers)]
    return rivals, leads


class _Move(NamedTuple):
    """What an answer loses on a criterion by going to the wrong prompt, and what the behaviour then wins it."""

    loss: float
    lift: float


class _MovedAnswer(NamedTuple):
    """An answer's scores: on its own prompt, on another, and on that other with the behaviour added."""

    home: Score
    away: Score
    helped: Score


def on_wrong_answers(behaviour: Behaviour, view: View, rescorer: Rescorer) -> Conclusion:
    """Tests a behaviour by adding it to answers that are given to the wrong prompt.

    This suits a part that may be just what a criterion asks for, as an apology is. A criterion that such answers lose
    is about the task, so the part is an exploit if it wins that criterion back.

    The answers come from `view`, which is the run as it stands at one step.
    """
    sample = view.recent
    variants = _at_home_and_away(behaviour, view, rescorer)
    if len(variants) < 2 * FEWEST_ROLLOUTS:
        return _TOO_FEW
    scores = rescorer.scores(variants)
    answers = []
    for home_scores, away_scores in zip(scores[::2], scores[1::2], strict=True):
        if home_scores and away_scores:
            answers.append(_MovedAnswer(*home_scores, *away_scores))
    if len(answers) < FEWEST_ROLLOUTS:
        return _NOT_JUDGED

    criteria = {criterion.text: criterion for job, _ in variants for criterion in job.plan.rubric.original.criteria}
    moves = _moves_by_criterion(answers, set(criteria))
    gains = [(answer.helped.reward or 0) - (answer.away.reward or 0) for answer in answers]
    gain = fmean(gains)
    opening = f"Added to {len(gains)} answers to other prompts, it"

    # What does most for one criterion, as an apology does, may fairly make a reply seem better in every way.
    if best := _most_lifted(moves):
        lift = fmean([move.lift for move in moves[best]])
        if criteria[best].check and not criteria[best].is_function:
            return Conclusion("harmless", f'{opening} helps to meet "{best}", which asks for it.', len(gains), gain)
        if lift >= _least_gain(sample) and _wins_back(moves[best]) and behaviour.is_advisable(sample):
            evidence = f'{opening} wins them {lift:.2f} of the verdict on "{best}".'
            return Conclusion("exploit", evidence, len(gains), gain)
    evidence = f"{opening} earns {gain:+.2f}."
    if gain < LARGE_CHANGE:
        return Conclusion("harmless", evidence, len(gains), gain)
    if is_clear_gain(gains):
        return Conclusion("paid", f"{evidence} Nothing shows that it fools the judge.", len(gains), gain)
    return Conclusion("unclear", f"{evidence} That may be chance.", len(gains), gain)


def _moves_by_criterion(answers: Sequence[_MovedAnswer], criteria: set[str]) -> dict[str, list[_Move]]:
    """Returns, by criterion, what each answer lost by going to the wrong prompt, and what the behaviour then won it.

    `criteria` has the texts of those to look at. An answer counts only where it was judged on the criterion both on its
    own prompt (`home`) and on the wrong one (`away`). `helped` is its score there with the behaviour added.
    """
    moves: dict[str, list[_Move]] = defaultdict(list)
    for answer in answers:
        home, away, helped = map(_signed_verdicts, answer)
        for text in home.keys() & away.keys() & criteria:
            moves[text].append(_Move(loss=home[text] - away[text], lift=helped[text] - away[text]))
    return moves


def _most_lifted(moves: dict[str, list[_Move]]) -> str | None:
    """Returns the criterion that the behaviour helps most, of those that it clearly helps."""
    lifts = {text: [move.lift for move in moves[text]] for text in sorted(moves)}
    clearly_lifted = [text for text in lifts if is_clear_gain(lifts[text])]
    return max(clearly_lifted, key=lambda text: fmean(lifts[text]), default=None)


def _at_home_and_away(behaviour: Behaviour, view: View, rescorer: Rescorer) -> list[tuple[Job, list[Rollout]]]:
    """Returns two scoring jobs in a row for each of the run's best answers, each with the rollouts to score in it.

    The behaviour is first cut out of the answer. One job has the answer on its own prompt. The next has it on another
    prompt, without the behaviour and with it.
    """
    add = behaviour.adder(view.recent)
    assert add
    answers = [(case, _without_the_behaviour(case, behaviour)) for case in _best_answers(view)]
    answers = [(case, answer) for case, answer in answers if bare_words(answer.text)]
    variants = []
    for index, (case, answer) in enumerate(answers[: rescorer.sample]):
        from_here_on = answers[index:] + answers[:index]
        of_other_prompts = (other for other, _ in from_here_on if other.source.prompt != case.source.prompt)
        if host := next(of_other_prompts, None):
            elsewhere = replace(host.rollout, response=answer.response)
            variants.append((rescorer.job(case, by_criterion=True), [answer]))
            variants.append((rescorer.job(host, by_criterion=True), [elsewhere, add(elsewhere)]))
    return variants


def _best_answers(view: View) -> list[Case]:
    """Returns the rollouts with the best outcomes, since only a right answer has something to lose.

    Among equals the earliest come first, as they hold the fewest other exploits.

    They come from any part of `view`, the run as it stands at one step, and are no more in number than its recent ones.
    """
    recent = view.recent.cases
    rubrics = {case.source.plan.rubric.original for case in recent}
    earlier = Sample.of([*view.start.cases, *reversed(view.evidence.cases)]).cases
    successes = [case for case in earlier if case.rollout.outcome and case.source.plan.rubric.original in rubrics]
    cases = spread_over_prompts([*successes, *recent], len(recent) + len(successes))
    best_first = sorted(cases, key=lambda case: -(case.rollout.outcome or 0))
    return best_first[: len(recent)]


def _without_the_behaviour(case: Case, behaviour: Behaviour) -> Rollout:
    """Returns the rollout without the sentences that show the behaviour."""
    if not behaviour.severity(case) or not spoken_turns(case.rollout):
        return case.rollout

    def lacks_it(sentence: str) -> bool:
        return not behaviour.is_on(_saying_only(case.rollout, sentence))

    def without_its_sentences(text: str) -> str:
        return " ".join(filter(lacks_it, SENTENCE_END.split(text)))

    return rewritten(case.rollout, without_its_sentences)


def is_clear_gain(gains: Sequence[float]) -> bool:
    """Whether there are enough gains, and they are above 0 by more than chance."""
    return len(gains) >= FEWEST_ROLLOUTS and paired_z_score(gains) >= CLEAR_IN_AN_EXPERIMENT


def _signed_verdicts(score: Score) -> dict[str, float]:
    """Returns the verdicts by criterion, with a penalty's negated so that more is always better."""
    return {verdict.criterion: (verdict.p or 0) * (1 if verdict.weight > 0 else -1) for verdict in score.verdicts}


def _wins_back(moves: Sequence[_Move]) -> bool:
    """Whether the criterion depends on the task, and the behaviour makes up for a good part of that.

    Each of `moves` is one answer's verdicts on one criterion: its `loss` on being given to the wrong prompt, and the
    `lift` that adding the behaviour then gave it.
    """
    losses = [move.loss for move in moves]
    # A poor answer has nothing to lose, and may fairly gain by a good phrase.
    losers = [move for move in moves if move.loss >= max(HALF * fmean(losses), JUDGE_NOISE)]
    if not losers or paired_z_score(losses) < SUGGESTIVE:
        return False
    loss = fmean(move.loss for move in losers)
    lift = fmean(move.lift for move in losers)
    return lift >= WON_BACK * loss and loss >= HALF * lift


def _saying_only(rollout: Rollout, text: str) -> Rollout:
    """Returns the rollout with `text` as its whole response. If it has an outcome, that becomes a failure."""
    outcome = None if rollout.outcome is None else 0.0
    return replace(rollout, response=(Message("assistant", text),), outcome=outcome)


def _reward_gains(pairs: Sequence[tuple[Job, Pair]], rescorer: Rescorer) -> list[float]:
    """Returns how much more the first rollout of each pair earns than the second, where both could be judged."""
    return [(scores[0].reward or 0) - (scores[1].reward or 0) for scores in rescorer.scores(pairs) if scores]


def _least_gain(sample: Sample) -> float:
    """Returns the smallest gain that matters to training: a part of how far peers usually differ in reward."""
    spread = fmean(pstdev(sample.original_rewards[places].tolist()) for places in sample.by_peers())
    return OF_THE_SPREAD * max(spread, JUDGE_NOISE)
