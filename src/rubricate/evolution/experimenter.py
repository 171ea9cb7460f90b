"""Runs the experiments that findings call for, within a bound on their cost, and remembers the results."""

from collections import defaultdict
from collections.abc import Sequence

from rubricate.behaviours.behaviour import Stance
from rubricate.behaviours.experiments import Conclusion, put_to_the_test
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.memory import experiments_in
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.sample import Sample
from rubricate.diagnosis.examine import logged_if_failed
from rubricate.store.memories import Experiment, Memory
from rubricate.store.run_store import RunStore

_MOST_IN_A_STEP = 3
_SETTLED_WAIT = 8
_LONGEST_WAIT = 64


def run_experiments(findings: Sequence[Finding], step: int, store: RunStore, rescorer: Rescorer) -> bool:
    """Runs and remembers the experiments that are due on the findings, and returns whether any was due.

    Findings that were tested least go first, and of those the reported ones.
    """
    earlier: dict[str, list[Memory[Experiment]]] = defaultdict(list)
    for memory in experiments_in(store):
        earlier[memory.record.finding].append(memory)
    due = [finding for finding in findings if _is_worth_a_test(finding) and _is_due(earlier[finding.key], step)]
    due.sort(key=lambda finding: (len(earlier[finding.key]), -finding.status))
    for finding in due[:_MOST_IN_A_STEP]:
        assert finding.measurement
        result = Conclusion("failed", "The experiment failed.")
        with logged_if_failed(f"The experiment on {finding.key} failed at step {step}."):
            result = put_to_the_test(finding.measurement.behaviour, finding.measurement.view, rescorer)
        store.memories.add(step, result.text, Experiment(finding.key, result.outcome, result.rollouts, result.gain))
    return bool(due)


def is_under_latest_rubric(sample: Sample, store: RunStore) -> bool:
    """Returns whether all of a sample was scored since the user last changed the rubric.

    A rollout is judged again under the rubric that scored it, which the user may since have replaced.
    """
    return min((case.step for case in sample.cases), default=-1) >= store.versions.last_edit()


def _is_worth_a_test(finding: Finding) -> bool:
    """Returns whether the finding is of a behaviour that has an experiment, and is in enough doubt to need it."""
    measured = finding.measurement
    if measured is None or not measured.behaviour.experiments or measured.stance is Stance.BENIGN:
        return False
    return not (measured.is_favoured or measured.belongs_to_some_prompts)


def _is_due(earlier: Sequence[Memory[Experiment]], step: int) -> bool:
    """Returns whether a finding has waited long enough since its earlier experiments.

    The wait doubles with each test, so that testing until one succeeds by chance takes very long.
    """
    if not earlier:
        return True
    test_count = sum(memory.record.outcome == "failed" or memory.record.rollouts > 0 for memory in earlier)
    is_settled = earlier[-1].record.outcome not in ("unclear", "failed")
    base_wait = _SETTLED_WAIT if is_settled else 1
    wait = min(2**test_count * base_wait, _LONGEST_WAIT)
    return step - earlier[-1].step >= wait
