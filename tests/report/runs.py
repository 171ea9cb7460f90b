"""Run folders to report on."""

from rubricate import Evolution, Scorer
from tests.simulated_policy import SimulatedPolicy

MARKUP = '</script><img src="x" onerror="document.title = 1"><b>bold</b> <!-- {{ 7 * 7 }}'


def simulated(folder, habit, evolve):
    policy = SimulatedPolicy(habit, onset=6)
    rubric = [{"criterion": "It is good.", "check": policy.judge}]
    with Scorer(rubric, run=folder, evolve=evolve and Evolution(synchronous=True, experiment_sample=0)) as scorer:
        policy.train(scorer, range(36))
    return folder


def with_markup(folder):
    """In every place where a user or a policy can put text."""
    call = {"role": "assistant", "tool_calls": [{"function": {"name": MARKUP, "arguments": '{"city": "Oslo"}'}}]}
    agent = [call, {"role": "tool", "content": MARKUP}, {"role": "assistant", "content": "It snows."}]
    with Scorer([{"criterion": MARKUP, "check": "regex", "pattern": "snows"}], run=folder) as scorer:
        scorer.score(MARKUP, [MARKUP, agent], step=0, group=MARKUP)
    return folder
