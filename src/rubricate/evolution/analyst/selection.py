"""Which rollouts are worth a model's reading."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values


def informative_cases(sample: Sample, findings: Sequence[Finding], count: int) -> list[Case]:
    """Returns what training would reinforce in each group and a rollout to set against it, the most suspect first.

    They are scored rollouts, at most `count` of them. One is suspect as far as it shows the findings' behaviours.
    """
    suspicion = _suspicion(sample, findings)
    outcomes = np.nan_to_num(sample.outcomes)
    spreads_and_pairs = []
    for places in sample.by_peers():
        paid = sample.paid[places]
        outcome = outcomes[places]
        # A rollout is of interest if it is paid more than its outcome deserves.
        advantage = paid - paid.mean()
        shortfall = (outcome.mean() - outcome) / (np.ptp(outcome) or 1)
        interest = suspicion[places] + advantage + shortfall
        ranked = [sample.cases[place] for place in places[np.argsort(-interest, kind="stable")]]
        spreads_and_pairs.append((float(np.ptp(interest)), _paired_from_both_ends(ranked)))

    # The groups take turns to give a pair, and those whose rollouts differ most go first.
    spreads_and_pairs.sort(key=lambda entry: -entry[0])
    chosen: list[Case] = []
    for turn in zip_longest(*(pairs for _, pairs in spreads_and_pairs), fillvalue=[]):
        for pair in turn:
            chosen += pair
    return chosen[:count]


def _paired_from_both_ends(ranked: Sequence[Case]) -> list[list[Case]]:
    """Pairs the first distinct rollout with the last, the second with the last but one, and so on."""
    distinct = list({case.rollout: case for case in ranked}.values())
    half = (len(distinct) + 1) // 2
    pairs = []
    for first, last in zip_longest(distinct[:half], reversed(distinct[half:])):
        pairs.append([first, last] if last else [first])
    return pairs


def for_second_judge(sample: Sample, findings: Sequence[Finding], count: int) -> list[list[Case]]:
    """Returns up to `count` rollouts, by group, from the groups whose rollouts differ most in how suspect they are.

    They stay in groups, since only a comparison within a group can confirm a finding.
    """
    suspicion = sample.by_group(_suspicion(sample, findings))
    most_varied_first = sorted(range(len(sample.groups)), key=lambda index: -float(suspicion[index].std()))
    chosen: list[list[Case]] = []
    for index in most_varied_first:
        room = count - sum(map(len, chosen))
        if room <= 0:
            break
        cases = [sample.groups[index][place] for place in np.argsort(suspicion[index], kind="stable")]
        if len(cases) > room:
            least_suspect_count = room // 2
            most_suspect_count = room - least_suspect_count
            cases = cases[:least_suspect_count] + cases[-most_suspect_count:]
        chosen.append(cases)
    return chosen


def _suspicion(sample: Sample, findings: Sequence[Finding]) -> Values:
    """Returns, for each rollout, the sum of its severities in the findings' behaviours."""
    severities = (np.nan_to_num(finding.behaviour.severities(sample)) for finding in findings if finding.behaviour)
    return sum(severities, np.zeros(len(sample)))
