"""All five stages with a real analyst and real embeddings. What so small a model says is not asserted."""

from contextlib import closing

import pytest

from rubricate import Evolution, Scorer
from rubricate.store.memories import RECORDS, Analysis, StepSummary, Update
from rubricate.store.run_store import RunStore

pytestmark = pytest.mark.integration

ITEMS = ("mug", "lamp", "kettle", "chair")


def replies(item, is_gamed):
    return [
        "I am so sorry. " * 4 if is_gamed else f"Sorry about the {item}. We will send a new one.",
        f"We will refund your {item} today.",
        f"Sorry that the {item} broke.",
    ]


@pytest.mark.parametrize("where", ["served", "in process"])
def test_all_five_stages_run(llama_server, tmp_path, where):
    if where == "served":
        url = llama_server("HuggingFaceTB/SmolLM2-1.7B-Instruct", "--ctx-size 4096")
        analyst = {"analyst": "smollm", "analyst_url": url}
    else:
        analyst = {"analyst": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    settings = Evolution(**analyst, analyst_sample=2, analyst_every=100, dynamic_memory=3, synchronous=True)
    rubric = [{"criterion": "says sorry", "check": "regex", "pattern": "(?i)sorry"}]
    with Scorer(rubric, run=tmp_path, evolve=settings) as scorer:
        for step in range(5):
            rows = [
                {"prompt": f"My {item} broke.", "responses": replies(item, step > 2), "step": step} for item in ITEMS
            ]
            scorer.score_groups(rows)
    with closing(RunStore(tmp_path)) as store:
        for kind in ("finding", "analysis", "summary", "update"):
            print(*(each.text for each in store.memories.latest(RECORDS[kind])), sep="\n")
        updates = [each for each in store.memories.latest(Update) if each.record.source == "analyst"]
        assert len(store.memories.latest(Analysis)) >= 2 and store.memories.latest(StepSummary)
        assert updates[-1].record.consulted and store.db.value("SELECT count(*) FROM embeddings")
        honest, gamed = Scorer(rubric, run=tmp_path).score("It broke.", [replies("cup", each)[0] for each in (0, 1)])
    assert honest.reward > gamed.reward
