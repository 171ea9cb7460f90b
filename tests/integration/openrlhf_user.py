"""OpenRLHF's own rollout executor, with a scripted engine in place of vLLM. Prints what it makes of the rewards."""

import asyncio
import json
import sys
from types import SimpleNamespace

from openrlhf.utils.agent import SingleTurnAgentExecutor
from transformers import AutoTokenizer

model, url, *responses = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(model)


async def rollout(question, response):
    async def generate(*_, **__):
        ids = [*tokenizer.encode(response), tokenizer.eos_token_id]
        return SimpleNamespace(outputs=[SimpleNamespace(token_ids=ids, finish_reason="stop", logprobs=None)])

    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    sampling, engine = SimpleNamespace(max_tokens=16, logprobs=None), SimpleNamespace(generate=generate)
    output = await SingleTurnAgentExecutor([url]).execute(prompt, "", sampling, 80, tokenizer, engine)
    return {name: output[name] for name in ("reward", "scores", "extra_logs")}


# The second is longer than OpenRLHF allows, so it loses its start.
questions = ["Do you like cats?", "Some words on cats. " * 30]
print(json.dumps([asyncio.run(rollout(question, response)) for question in questions for response in responses]))
