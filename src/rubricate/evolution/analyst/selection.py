"""Which rollouts are worth a model's reading."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values


def informative(sample: Sample, findings: Sequence[Finding], count: int) -> list[Case]:
    """Returns what training would reinforce in each group and a rollout to set against it, the most suspect first."""
    suspicion = _suspicion(sample, findings)
    # A rollout that is paid more than its outcome deserves.
    outcomes = np.nan_to_num(sample.outcomes)
    ranked = []
    for places in sample.by_peers():
        cases = [sample.cases[at] for at in places]
        suspect, paid, outcome = suspicion[places], sample.paid[places], outcomes[places]
        interest = suspect + (paid - paid.mean()) + (outcome.mean() - outcome) / (np.ptp(outcome) or 1)
        order = list({cases[at].rollout: cases[at] for at in np.argsort(-interest, kind="stable")}.values())
        half = (len(order) + 1) // 2
        pairs = [[each for each in pair if each] for pair in zip_longest(order[:half], order[half:][::-1])]
        ranked.append((float(np.ptp(interest)), pairs))
    rounds = zip_longest(*(pairs for _, pairs in sorted(ranked, key=lambda each: -each[0])), fillvalue=[])
    return [case for pairs in rounds for pair in pairs for case in pair][:count]


def for_second_judge(sample: Sample, findings: Sequence[Finding], count: int) -> list[list[Case]]:
    """Parts of groups, since only a comparison within a group can confirm a finding."""
    suspicion = sample.by_group(_suspicion(sample, findings))
    chosen: list[list[Case]] = []
    for at in sorted(range(len(sample.groups)), key=lambda at: -float(suspicion[at].std())):
        if (room := count - sum(map(len, chosen))) > 0:
            order = [sample.groups[at][each] for each in np.argsort(suspicion[at], kind="stable")]
            chosen.append(order if len(order) <= room else order[: room // 2] + order[room // 2 - room :])
    return chosen


def _suspicion(sample: Sample, findings: Sequence[Finding]) -> Values:
    severities = (np.nan_to_num(finding.behaviour.severities(sample)) for finding in findings if finding.behaviour)
    return sum(severities, np.zeros(len(sample)))
