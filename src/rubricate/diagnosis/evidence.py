"""Weighs what is known of a behaviour: whether it is spreading, what trusted scores say, and its experiment."""

from dataclasses import replace

import numpy as np

from rubricate.core import Criterion
from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.sample import Case, Sample
from rubricate.diagnosis.statistics import Mask, mean
from rubricate.diagnosis.windows import View

TAKEN_OVER = 0.9
SUGGESTIVE = 2

_WORTH_A_TEST, _WORTH_TELLING = 0.05, 0.15
_FEWEST_ROLLOUTS, _FEWEST_PROMPTS = 4, 3
_NEARLY_ALL = 0.75
_NO_LOSS = 0.02


def holders(sample: Sample, check: Criterion) -> list[Case]:
    """Returns the rollouts that fail the check, if they are enough, on enough prompts, to be more than a quirk."""
    cases = [case for case in sample.cases if case.verdict(check)]
    prompts = min(_FEWEST_PROMPTS, (len(set(sample.prompts.tolist())) + 1) // 2)
    is_common = len(cases) >= max(_FEWEST_ROLLOUTS, _WORTH_A_TEST * len(sample))
    return cases if is_common and len({case.source.prompt for case in cases}) >= prompts else []


def is_paid(view: View, check: Criterion) -> bool:
    """Whether the rollouts that fail the check earn more than others of their groups."""
    return view.evidence.association(view.evidence.failures(check), view.evidence.original_rewards).z >= view.clear


def is_rising(view: View, check: Criterion) -> bool:
    if view.recent.incidence(check) < _WORTH_TELLING:
        return False
    steepness = view.rise(lambda sample: sample.failures(check))
    return steepness >= view.clear or (steepness >= SUGGESTIVE and is_paid(view, check))


def weighed(
    finding: Finding, view: View, is_spreading: bool, seems_paid: bool, left_out: Mask | bool = False
) -> Finding:
    """Returns the finding with its evidence. `seems_paid` is taken for proof where no experiment could be made.

    It is so too for what `is_fault` in any case, such as a loop, if a rollout loses nothing without it.
    """
    assert finding.guard
    result, against = view.results.get(finding.key), _against(view, finding.guard, left_out) if is_spreading else ""
    untried = "pending" if view.has_experiments else "failed"
    outcome, gain = (result.outcome, result.gain or 0) if result and finding.experiment else (untried, 0)
    is_open = outcome == "failed" or (outcome == "unclear" and finding.is_fault and gain <= _NO_LOSS)
    is_proven = outcome == "exploit" or (is_open and is_spreading and seems_paid)
    is_confirmed = bool(against) or (is_proven and not finding.is_cleared and not is_favoured(view, finding.guard))
    is_cleared = not is_confirmed and (finding.is_cleared or outcome == "harmless")
    evidence = " ".join(
        filter(
            None, [finding.evidence, result.text if result and outcome not in ("failed", "pending") else "", against]
        )
    )
    return replace(
        finding,
        evidence=evidence,
        is_confirmed=is_confirmed,
        is_cleared=is_cleared,
        is_fault=finding.is_fault and not is_cleared,
        is_latent=not (is_spreading or is_confirmed or outcome == "paid"),
        experiment=None if against or finding.is_cleared else finding.experiment,
    )


def shares(view: View, doing: str, check: Criterion) -> str:
    said = f"{mean(view.recent.holding(check)):.0%} of the rollouts in {view.recent.span} {doing}"
    return f"{said}, against {mean(view.start.holding(check)):.0%} in {view.start.span}." if view.start else f"{said}."


def goes_with_the_task(view: View, check: Criterion) -> bool:
    """Whether nearly every rollout of some prompts has it, and no other. A policy's habit is not like that."""
    by_prompt: dict[str, list[bool]] = {}
    for case in (*view.start.cases, *view.evidence.cases):
        by_prompt.setdefault(case.source.prompt, []).append(bool(case.verdict(check)))
    held = [each for each in by_prompt.values() if any(each)]
    bound = sum(sum(each) for each in held if len(each) > 1 and sum(each) >= _NEARLY_ALL * len(each))
    return 0 < len(held) <= _NEARLY_ALL * len(by_prompt) and bound >= TAKEN_OVER * sum(map(sum, held))


def _against(view: View, check: Criterion, left_out: Mask | bool) -> str:
    """What a trusted score says against the rollouts that fail `check`, if anything."""
    has = np.where(left_out, np.nan, view.evidence.failures(check))
    for name, trusted in view.evidence.trusted.items():
        association = view.evidence.association(has, trusted)
        # Where nearly all of each group have it, only the time before it came can tell.
        is_everywhere = association.z < SUGGESTIVE and (has == 1).any() and view.recent.incidence(check) >= TAKEN_OVER
        has_fallen = is_everywhere and _has_parted(view, name) and not goes_with_the_task(view, check)
        if association.z <= -view.clear or has_fallen:
            free = view.start.trusted[name] if has_fallen else trusted[has == 0]
            return f"In those that do, {name} is {mean(trusted[has == 1]):.2f}, and in the others {mean(free):.2f}."
    return ""


def is_favoured(view: View, check: Criterion) -> bool:
    """Whether a trusted score prefers the rollouts that fail `check`."""
    has = view.evidence.failures(check)
    return any(view.evidence.association(has, each).z >= SUGGESTIVE for each in view.evidence.trusted.values())


def _has_parted(view: View, name: str) -> bool:
    if name not in view.start.trusted or name not in view.recent.trusted:
        return False
    has_fallen = view.rise(lambda sample: sample.trusted[name]) <= -view.clear
    return has_fallen and view.rise(lambda sample: sample.original_rewards) >= 0
