"""The tokens that a served judge is sent for groups of 8 rollouts and 10 criteria."""

import json
import random
import tempfile
from os.path import commonprefix
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as parquet
import transformers

from benchmarks.support.common import DATA, data_file
from benchmarks.support.instant_server import instant_server
from rubricate import Scorer

GROUPS, ROLLOUTS, CRITERIA, STEP = 32, 8, 10, 512
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    """HealthBench has no responses, so RM-Bench's stand in for them. Only their length matters here."""
    texts = [text for row in json.loads(data_file("rmbench_chat.json")) for text in row["chosen"][1:]]
    rows = parquet.read_table(DATA / "healthbench_val.parquet").to_pylist()
    chance, tokenizer = random.Random(0), transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    groups = [
        {"prompt": row["prompt"], "responses": chance.sample(texts, ROLLOUTS), "rubric": rubric[:CRITERIA]}
        for row in chance.sample([row for row in rows if len(row["reward_model"]["rubrics"]) >= CRITERIA], GROUPS)
        for rubric in [row["reward_model"]["rubrics"]]
    ]
    with tempfile.TemporaryDirectory() as folder, instant_server(log := Path(folder, "requests")) as url:
        Scorer(judge="instant", base_url=url, guard=False).score_groups(groups)
        chats = [json.loads(line)["messages"] for line in log.read_text(encoding="utf-8").splitlines()]
    sent = sorted(tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False))
    # In sorted order, the longest prefix that a request shares with an earlier one is with its neighbour.
    fresh = [len(ids) - len(commonprefix([ids, before])) for before, ids in zip([[], *sent], sent, strict=False)]
    parts = {
        "prompt": ["\n".join(turn["content"] for turn in group["prompt"]) for group in groups],
        "response": [text for group in groups for text in group["responses"]],
        "criterion": [each["criterion"] for group in groups for each in group["rubric"]],
    }
    print({name: round(fmean(map(len, tokenizer(values)["input_ids"]))) for name, values in parts.items()})
    for name, counts in (("sent", list(map(len, sent))), ("outside an earlier prefix", fresh)):
        print(f"{name}: {fmean(counts):.0f} a request, {sum(counts) * STEP / GROUPS:,.0f} a step; most {max(counts)}")


if __name__ == "__main__":
    main()
