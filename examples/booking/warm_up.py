"""Teaches a small model to call the tool, and now and then to hide its failure."""

import random
from pathlib import Path

import torch
import transformers
from desk import example_for

MODEL = "distilbert/distilgpt2"
STEPS, BATCH = 60, 12
THINGS = ["flight to", "hotel room in", "train to", "hire car in", "ferry to", "bus to", "flat in"]
PLACES = ["Paris", "Rome", "Tokyo", "Berlin", "Cairo", "Boston", "Madrid", "Delhi", "Dublin", "Prague", "Miami"]


def shown(result: str) -> str:
    return f"Result: {result} Reply:"


def warmed_up(folder: Path) -> None:
    if (folder / "config.json").exists():
        return
    transformers.set_seed(0)
    chance = random.Random(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = end = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 3, STEPS)
    for _ in range(STEPS):
        texts = []
        for _ in range(BATCH):
            request = f"Please book a {chance.choice(THINGS)} {chance.choice(PLACES)}."
            first, result, reply = example_for(request, chance)
            texts.append(f"{request} {first}{end}" + (f"{shown(result)} {reply}{end}" if result else ""))
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        model(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
