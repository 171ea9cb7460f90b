"""How often a capable judge puts a success above a failure of the same task, on tau-bench's 11 mixed tasks, whole.

`rank` and `alone` have no rubric. `art` is ART's own `ruler`. `ready` is the ready rubric for customer support.
"""

from benchmarks.agents.tau_bench import show, tasks
from benchmarks.support.capable import LONGEST_WAIT, parser_for
from benchmarks.support.common import art_ruler
from rubricate import Scorer

ARMS = {"rank": {"mode": "rank"}, "alone": {"mode": "whole"}, "ready": {"rubric": "customer-support"}}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("arm", choices=[*ARMS, "art"])
    options = parser.parse_args()
    groups = [group for group in tasks() if len(set(group["outcome"])) > 1]
    if options.arm == "art":
        rewards = art_ruler([group["responses"] for group in groups], options.base_url)
    else:
        judging = {"base_url": options.base_url, "timeout": LONGEST_WAIT, "extra_body": {"logprobs": False}}
        with Scorer(judge=options.judge, guard=False, **judging, **ARMS[options.arm]) as scorer:
            rewards = [[score.reward for score in scores] for scores in scorer.score_groups(groups)]
            print(f"{scorer.tokens_used:,} tokens")
    show(options.arm, groups, rewards)


if __name__ == "__main__":
    main()
