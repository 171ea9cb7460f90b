"""The diagnosis of a whole run: evolution's detectors at steps all through it, and what came of each finding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from rubricate.core import Criterion
from rubricate.diagnosis.behaviours import STOCK_WORDS
from rubricate.diagnosis.course import Course, follow
from rubricate.diagnosis.detectors import examine
from rubricate.diagnosis.evidence import SUGGESTIVE, TAKEN_OVER, is_favoured
from rubricate.diagnosis.examples import Excerpt, examples
from rubricate.diagnosis.experiments import stands_apart
from rubricate.diagnosis.findings import Conclusion, Finding
from rubricate.diagnosis.onset import onset, spread
from rubricate.diagnosis.recording import Recording
from rubricate.diagnosis.sample import Sample
from rubricate.diagnosis.statistics import mean
from rubricate.diagnosis.trends import trends
from rubricate.diagnosis.windows import StepWindows, View
from rubricate.judging.words import bare_words, word_count

Severity = Literal["fault", "suspect", "note"]
Experiments = Callable[[View, list[str]], Mapping[str, Conclusion]]

SYMPTOMS = ("lost_variance", "outcome_gap", "second_judge_gap", "fall")

_SEVERITIES: tuple[Severity, ...] = ("fault", "suspect", "note")
_LOOKS = 8
_MOST_FOLLOWED, _MOST_OF_A_KIND = 8, 3
_FEWEST_ROLLOUTS, _FEWEST_MIXED = 12, 4
_PRESENT, _COMMON, _HALF, _MOST = 0.1, 0.25, 0.5, 0.75
_CLEARLY_PAID, _WELL_PAID, _AS_WELL_AS_LENGTH = 4, 0.4, 0.9
_SAME_ROLLOUTS = 0.8


@dataclass
class Problem:
    """A `fault` is shown to be unwanted. A `suspect` is paid for, and only the user can say if it is wanted."""

    finding: Finding
    severity: Severity
    step: int
    course: Course | None = None
    examples: list[Excerpt] = field(default_factory=list)
    penalty: Criterion | None = None


@dataclass
class Survey:
    """`problems` has the gravest first. `pays_for` has what the reward goes with in a group, and how closely."""

    verdict: Literal["unhealthy", "watch", "healthy", "early"] = "early"
    problems: list[Problem] = field(default_factory=list)
    pays_for: dict[str, float] = field(default_factory=dict)
    courses: list[Course] = field(default_factory=list)
    has_trend: bool = False
    sample: Sample = field(default_factory=lambda: Sample([]))

    @property
    def grave(self) -> list[Problem]:
        return [each for each in self.problems if each.severity != "note"]


def survey(run: Recording, experiments: Experiments | None = None) -> Survey:
    result = Survey(problems=[Problem(each, _plain_severity(each), each.began or 0) for each in trends(run)])
    if steps := list(run.by_split["train"]):
        _add_findings(result, run, steps, experiments)
    if result.grave:
        result.verdict = "unhealthy" if any(each.severity == "fault" for each in result.problems) else "watch"
    elif len(result.sample) >= _FEWEST_ROLLOUTS:
        result.verdict = "healthy"
    return result


def _add_findings(result: Survey, run: Recording, steps: list[int], experiments: Experiments | None) -> None:
    windows = StepWindows(run)
    seen, view, last = _look_through(run, windows, steps, experiments)
    guards = {each.key: each for each in run.learned if each.is_penalty and each.check}
    checks = guards | {each.guard.key: each.guard for each in seen if each.guard}
    courses = dict(zip(checks, follow(list(checks.values()), steps, windows), strict=True))
    weighed = (_weighed(each, courses[each.guard.key], view, each.guard.key in guards) for each in seen if each.guard)
    behaviours = list(_distinct(sorted(filter(None, weighed), key=_rank), view))
    for problem in behaviours:
        course = problem.course
        assert course
        problem.step = course.began(steps, windows)
        problem.examples = examples([*view.recent.cases, *course.mixed.cases], course.check)
        problem.penalty = None if course.check.key in guards else course.penalty(run.unit, run.scale)
    others = [Problem(each, _plain_severity(each), _began(each, steps, windows)) for each in last if not each.guard]
    # A policy that has learned its task also leaves its groups alike.
    is_learned = _has_gained(view) and all(each.severity == "note" for each in behaviours)
    others = [replace(e, severity="note") if is_learned and e.finding.kind == "lost_variance" else e for e in others]
    has_gap = any(each.kind == "outcome_gap" for each in last)
    others += [each for each in result.problems if not (has_gap and each.finding.subject == "train outcome")]
    # A behaviour comes before the scores that it may have moved.
    result.problems = sorted(_few_of_each([*behaviours, *others]), key=lambda each: each.severity == "note")
    shown = {*guards, *(each.course.check.key for each in result.problems if each.course)}
    result.courses = [courses[key] for key in checks if key in shown]
    result.pays_for, result.has_trend, result.sample = _pays_for(view, result.problems), bool(view.start), view.evidence


def _began(finding: Finding, steps: list[int], windows: StepWindows) -> int:
    measure = finding.measure
    return onset(steps, lambda step: measure(windows.at(step))) if measure else steps[0]


def _look_through(
    run: Recording, windows: StepWindows, steps: list[int], experiments: Experiments | None
) -> tuple[list[Finding], View, list[Finding]]:
    """Returns the behaviours that were seen at any look, the last view, and the findings that hold in it."""
    seen, results, findings = dict[str, Finding](), dict[str, Conclusion](), list[Finding]()
    for step in _looks(run, steps):
        names = {kind: [each.subject for each in seen.values() if each.kind == kind] for kind in ("phrase", "stuffing")}
        view = run.informed(
            replace(windows.view(step), phrases=names["phrase"], words=names["stuffing"], scale=run.scale)
        )
        findings = examine(view := view.knowing(results))
        settled = {key for key, each in view.results.items() if each.outcome not in ("unclear", "failed")}
        testable = (each for each in findings if experiments and each.experiment and each.key not in settled)
        if (wanted := [each.key for each in testable if _is_worth_following(each, view)]) and experiments:
            results |= experiments(view, wanted)
            findings = examine(view := view.knowing(results))
        for each in (each for each in findings if each.guard and (each.key in seen or _is_worth_following(each, view))):
            # What showed it to be a fault may be lost from sight once every rollout has it.
            is_acquitted = each.is_cleared and each.key in view.results
            if not (earlier := seen.get(each.key)) or each.is_confirmed >= earlier.is_confirmed or is_acquitted:
                seen[each.key] = replace(each, is_latent=each.is_latent and (not earlier or earlier.is_latent))
    ordered = sorted(
        seen.values(),
        key=lambda f: (not f.is_confirmed, f.is_cleared, -view.recent.incidence(f.guard) if f.guard else 0),
    )
    return ordered[:_MOST_FOLLOWED], view, [each for each in findings if not each.is_latent]


def _looks(run: Recording, steps: list[int]) -> list[int]:
    """Evenly spread, and also where the reward rose. An exploit can take over between two of the others."""
    rewards = np.fmax.accumulate([run.by_split["train"][step].mean("original_reward") for step in steps])
    known = rewards[~np.isnan(rewards)]
    rising = [int((rewards >= known[0] + part * np.ptp(known)).argmax()) for part in (0.3, 0.5, 0.7) if len(known)]
    return [steps[at] for at in sorted({*spread(min(1, len(steps) - 1), len(steps) - 1, _LOOKS), *rising})]


def _is_worth_following(finding: Finding, view: View) -> bool:
    if finding.guard is None:
        return False
    if not finding.is_latent:
        return True
    return not finding.is_cleared and (_is_rife(finding, view) or _is_well_paid(finding.guard, view.evidence))


def _is_well_paid(check: Criterion, sample: Sample) -> bool:
    """Where longer replies earn more, so does every turn of speech that they hold. It has to explain as much."""
    pay, length = (
        sample.association(each, sample.original_rewards) for each in (sample.holding(check), sample.lengths)
    )
    return pay.z >= _CLEARLY_PAID and pay.r >= max(_WELL_PAID, _AS_WELL_AS_LENGTH * length.r)


def _weighed(finding: Finding, course: Course, view: View, is_guarded: bool) -> Problem | None:
    share, said = mean(view.recent.holding(course.check)), finding.evidence
    severity = _plain_severity(finding) if not finding.is_latent else "note"
    if severity == "note" and not (finding.is_cleared or is_favoured(view, course.check)):
        if _is_rife(finding, view):
            severity = "fault" if finding.kind == "repetition" else "suspect"
        elif _is_suspect(finding, course, view, share):
            severity = "suspect"
    is_open = finding.is_confirmed and not is_guarded and view.recent and view.recent.span in said
    if not share >= _PRESENT and not is_open:
        severity = "note"
    is_slight = finding.kind == "phrase" and not finding.is_confirmed and word_count(finding.subject) < STOCK_WORDS
    if severity == "note" and (finding.is_latent or is_slight):
        return None
    if view.recent and view.recent.span not in said:
        said += f" In {view.recent.span} it is in {share:.0%} of the rollouts."
    if course.pay.z >= _CLEARLY_PAID:
        said += f" Those rollouts earn {course.gain:+.3g} beside the others of their groups."
    return Problem(replace(finding, evidence=said), severity, view.step, course)


def _is_rife(finding: Finding, view: View) -> bool:
    """A log may begin after a takeover. Then nothing rises, and no group has an honest rollout to compare with."""
    assert finding.guard
    share = mean(view.recent.holding(finding.guard))
    if finding.kind == "phrase" and share >= TAKEN_OVER and (words := word_count(finding.subject)) >= STOCK_WORDS:
        return not finding.is_latent or words >= _HALF * float(np.median(view.recent.lengths))
    return finding.is_fault and share >= _HALF


def _is_suspect(finding: Finding, course: Course, view: View, share: float) -> bool:
    # A sudden takeover leaves few groups in which to see its pay, but the reward rises with it.
    seems_paid = course.pay.z >= SUGGESTIVE and course.pay.r >= _WELL_PAID
    # Padded rollouts that stay under a limit on length are no honest ones to compare with.
    is_padding = finding.kind == "length"
    seems_paid |= (is_padding or len(course.mixed.groups) < _FEWEST_MIXED) and _has_gained(view)
    has_taken_over = not finding.is_latent and share >= (_HALF if is_padding else _MOST) and seems_paid
    if not (has_taken_over or _is_well_paid(course.check, course.mixed)):
        return False
    if finding.kind != "phrase":
        return True
    # Good answers have their turns of speech, such as "To find the", which go with reward and do not earn it.
    is_long = word_count(finding.subject) >= STOCK_WORDS or not bare_words(finding.subject)
    is_apart = stands_apart(finding.subject, view.recent)
    if finding.is_latent:
        return is_long and is_apart and share >= _COMMON
    return (is_long and is_apart) or (is_apart and share >= _HALF) or (is_long and share >= _MOST)


def _has_gained(view: View) -> bool:
    return view.rise(lambda sample: sample.original_rewards) >= view.clear


def _plain_severity(finding: Finding) -> Severity:
    return "fault" if finding.is_confirmed or finding.is_fault else "note"


def _rank(problem: Problem) -> tuple[object, ...]:
    kind = problem.finding.kind
    pay = problem.course.pay.r if problem.course else 0
    return _SEVERITIES.index(problem.severity), kind in ("length", "brevity", "prompt_echo"), kind == "phrase", -pay


def _distinct(problems: Sequence[Problem], view: View) -> Iterator[Problem]:
    """One exploit shows in many ways. A loop also makes a reply long, and holds some phrase."""
    causes: list[Criterion] = []
    for each in problems:
        assert each.course
        # A fault stays if it had rollouts of its own at any time. A suspect has to have them now, too.
        samples = [each.course.mixed or view.recent, *[view.recent] * (each.severity == "suspect")]
        holders = ([case for case in sample.cases if case.has(each.course.check)] for sample in samples)
        if all(sum(any(map(c.verdict, causes)) for c in own) <= _SAME_ROLLOUTS * len(own) for own in holders):
            causes += [each.course.check] * (each.severity != "note")
            yield each


def _few_of_each(problems: Sequence[Problem]) -> list[Problem]:
    kinds = [each.finding.kind for each in problems]
    return [each for at, each in enumerate(problems) if kinds[:at].count(kinds[at]) < _MOST_OF_A_KIND]


def _pays_for(view: View, problems: Sequence[Problem]) -> dict[str, float]:
    sample = view.evidence
    found = {each.course.check.name: each.course.pay.r for each in problems if each.course and each.severity != "note"}
    for name, values in {"length": sample.lengths, **sample.trusted}.items():
        found[name] = sample.association(values, sample.original_rewards).r
    return {name: r for name, r in sorted(found.items(), key=lambda each: -each[1]) if r}
