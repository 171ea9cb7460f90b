"""Constrained writing with a real small model."""

import asyncio

from rubricate.judging.judges.opening import open_model
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, UnreadableError, strict_object
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget, Usage
from rubricate.writing import shape

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCHEMA = strict_object(answer={"type": "string", "maxLength": 24})


def filled(*batches):
    async def fill():
        model = open_model(ModelSettings(judge=SMALL), Budget(None, Usage()))._model
        try:
            return [await asyncio.gather(*map(model.fill, forms)) for forms in batches]
        finally:
            await model.close()

    return asyncio.run(fill())


def test_what_is_written_does_not_depend_on_the_batch():
    prompts = ["Name a colour.", "In one word, and no more than one, what is the capital city of France?"]
    forms = [Form(prompt, SCHEMA, 32, dict, "Be brief.", draw) for prompt in prompts for draw in (0, 7)]
    together, *alone = filled(forms, *([form] for form in forms))
    assert together == [each for [each] in alone]
    assert "Paris" in together[2]["answer"]


def test_an_unusable_reply_is_written_again_differently():
    seen = []

    def read(written):
        seen.append(written["answer"])
        if len(seen) == 1:
            raise UnreadableError("no")
        return written

    assert filled([Form("Tell a story.", SCHEMA, 32, read)]) == [[{"answer": seen[1]}]]
    assert seen[0] != seen[1]


def test_a_model_with_random_weights_still_writes_valid_rubrics(command, save, policy):
    result = command("write", save("rows.jsonl", [{"prompt": "Why?"}, {"prompt": "How so?"}]), "--writer", policy)
    assert result.status == 0
    assert all(2 <= len(line["rubric"]["criteria"]) <= 5 for line in result.lines)


def test_a_small_writer_cannot_copy_the_placeholder_in_its_instructions():
    entry = shape.SCHEMA_IN_PROCESS["properties"]["criteria"]["items"]["anyOf"][0]["properties"]
    schema = strict_object(criterion=entry["criterion"] | {"maxLength": 12})
    [[written]] = filled([Form("Generate a haiku about summer.", schema, 24, dict, render("writer_with_levels"))])
    assert not written["criterion"].startswith("<")
