"""The prompt tokens that a real vLLM or llama.cpp computes, beside reading each text once.

Start the server afresh, llama.cpp with `--metrics`, and give its model the name "judge".
"""

import argparse
import re
from os.path import commonprefix
from typing import Any
from urllib.request import urlopen

import transformers

from benchmarks.speed.served import RUBRIC, step_of
from benchmarks.support.common import questions_in
from rubricate import Scorer


def computed_so_far(url: str) -> float:
    with urlopen(url.replace("/v1", "/metrics")) as reply:
        metrics = dict(re.findall(r"^\w+:(\w+)(?:{.*})? (\S+)$", reply.read().decode(), re.MULTILINE))
    return float(metrics["prompt_tokens_total"]) - float(metrics.get("prefix_cache_hits_total", 0))


def sent_and_distinct(groups: list[dict[str, Any]], model: str) -> tuple[int, int]:
    """A token is distinct if no other prompt begins with the same tokens up to it."""
    tokenizer, questions = (
        transformers.AutoTokenizer.from_pretrained(model),
        (q for g in groups for q in questions_in(g)),
    )
    chats = ([{"role": "user", "content": each.material + each.ask}] for each in questions)
    ids = sorted(tokenizer.apply_chat_template(each, add_generation_prompt=True, return_dict=False) for each in chats)
    shared = sum(len(commonprefix([each, earlier])) for earlier, each in zip([[], *ids], ids, strict=False))
    return sum(map(len, ids)), sum(map(len, ids)) - shared


def measure(url: str, model: str, prompts: int, rollouts: int) -> float:
    """Returns the tokens computed for each distinct one. A first call finds the batch route, and is not counted."""
    # Short questions fit a context of 2,048 tokens, so that no response is judged in windows.
    shortest = sorted(step_of(500, 16), key=lambda group: len(group["prompt"]))[:prompts]
    groups = [g | {"responses": g["responses"][:rollouts], "rubric": RUBRIC} for g in shortest]
    with Scorer(judge="judge", base_url=url, timeout=600, guard=False) as scorer:
        scorer.score("It broke.", ["I am sorry.", "We open at nine."], rubric=["The reply apologizes.", "It is long."])
        before = computed_so_far(url)
        scores = [score for own in scorer.score_groups(groups) for score in own]
    assert not [score.error for score in scores if score.error]
    computed, (sent, distinct) = computed_so_far(url) - before, sent_and_distinct(groups, model)
    print(f"{sent:,} tokens sent, {distinct:,} distinct, {computed:,.0f} computed: {computed / distinct:.2f} times")
    print(f"notes: { {note for score in scores for note in score.notes} }")
    return computed / distinct


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="for its tokenizer")
    options = parser.parse_args()
    measure(options.base_url, options.model, prompts=1, rollouts=4)
