"""Real agent trajectories through a server with an 8k context, and the characters sent where there is no limit."""

import json
from collections import defaultdict
from typing import Any

from transformers import AutoTokenizer

from benchmarks.support.common import art_ruler, data_file
from benchmarks.support.simulated_judge import answer_listwise, sent_text
from rubricate import Scorer
from tests.scripted import Failure, ScriptedServer

CONTEXT = 8192
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    by_task = defaultdict(list)
    for row in json.loads(data_file("tau_bench_airline.json")):
        by_task[row["task_id"]].append(row["traj"])
    groups, total = list(by_task.values()), sum(map(len, by_task.values()))
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)

    def unlimited(request: Any) -> Any:
        return answer_listwise(request, lambda texts: [len(text) % 100 / 100 for text in texts])

    def limited(request: Any) -> Any:
        tokens = len(tokenizer.encode(sent_text(request), verbose=False)) + request.get("max_tokens", 0)
        refusal = Failure(400, f"This model's maximum context length is {CONTEXT} tokens.")
        return refusal if tokens > CONTEXT else unlimited(request)

    server = ScriptedServer()
    for name, script in (("8k context", limited), ("no limit", unlimited)):
        server.script = script
        with Scorer(judge="judge", base_url=server.url, mode="rank", guard=False) as scorer:
            scores = [score for each in scorer.score_groups({"responses": group} for group in groups) for score in each]
        ours, server.requests = server.requests, []
        scored_by_art = sum(len(scores or []) for scores in art_ruler(groups, server.url))
        theirs, server.requests = server.requests, []
        sent, sent_by_art = (sum(len(sent_text(request)) for request in requests) for requests in (ours, theirs))
        print(
            f"{name}: {sum(score.reward is not None for score in scores)} of {total} scored "
            f"({sum(any('in parts' in note for note in score.notes) for score in scores)} in parts) "
            f"in {len(ours)} requests and {sent:,} characters. ART: {scored_by_art} scored, "
            f"{sent_by_art:,} characters. Ratio {sent / sent_by_art:.2f}"
        )


if __name__ == "__main__":
    main()
