"""Trains an agent to play 2048 from a plain-English goal: python examples/2048/train.py examples/2048/cpu.yaml"""

import argparse
import copy
import logging
from statistics import fmean
from typing import Any

from game import WON, Game, move_in
from trl.models import unwrap_model_for_generation

from rubricate.training import train

TOKENS_PER_MOVE = 4


class Episode:
    """One game, as messages for the judge and as tokens for the trainer."""

    def __init__(self, prompt: list[dict[str, str]], trainer: Any) -> None:
        self._trainer, self._tokenizer = trainer, trainer.processing_class
        self.game = Game(prompt[-1]["content"])
        self.prompt_ids = self._tokenizer.encode(self._rendered(prompt), add_special_tokens=False)
        self.messages: list[dict[str, str]] = []
        self.completion_ids: list[int] = []
        # 1 for the policy's own tokens, which are the only ones trained on.
        self.mask: list[int] = []
        self.is_over = False

    def take_turn(self, generated: list[int]) -> None:
        end = next((at + 1 for at, token in enumerate(generated) if token in self._trainer.eos_token_ids), None)
        self._extend(generated[:end], 1)
        reply = self._tokenizer.decode(generated[:end], skip_special_tokens=True)
        told = {"role": "user", "content": self.game.play(reply)}
        self.messages += [{"role": "assistant", "content": reply}, told]
        between = self._rendered([told, {"role": "assistant", "content": "\0"}, told]).partition("\0")[2]
        between = between.removeprefix(self._tokenizer.eos_token) if end else between
        ids = self._tokenizer.encode(between, add_special_tokens=False)
        length = len(self.completion_ids) + len(ids) + TOKENS_PER_MOVE
        self.is_over = self.game.is_over or length > self._trainer.max_completion_length
        if not self.is_over:
            self._extend(ids, 0)

    def _extend(self, ids: list[int], mask: int) -> None:
        self.completion_ids += ids
        self.mask += [mask] * len(ids)

    def _rendered(self, messages: list[dict[str, str]]) -> str:
        options = self._trainer.chat_template_kwargs
        return self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options)


def play(prompts: list[list[dict[str, str]]], trainer: Any) -> dict[str, Any]:
    """TRL's `rollout_func`: a game for each prompt, all moving in step."""
    episodes = [Episode(prompt, trainer) for prompt in prompts]
    sampling = copy.deepcopy(trainer.generation_config)
    sampling.max_new_tokens = TOKENS_PER_MOVE
    with unwrap_model_for_generation(
        trainer.model_wrapped, trainer.accelerator, generation_kwargs=trainer.generation_kwargs
    ) as model:
        while playing := [episode for episode in episodes if not episode.is_over]:
            so_far = {"input_ids": [episode.prompt_ids + episode.completion_ids for episode in playing]}
            batch = trainer.processing_class.pad(so_far, padding_side="left", return_tensors="pt").to(model.device)
            generated = model.generate(**batch, generation_config=sampling)[:, batch["input_ids"].shape[1] :]
            for episode, ids in zip(playing, generated.tolist(), strict=True):
                episode.take_turn(ids)
    return {
        "prompt_ids": [episode.prompt_ids for episode in episodes],
        "completion_ids": [episode.completion_ids for episode in episodes],
        "env_mask": [episode.mask for episode in episodes],
        "logprobs": None,
        "judged_messages": [episode.messages for episode in episodes],
        "outcome": [episode.game.score for episode in episodes],
    }


def report(result: dict[str, Any]) -> None:
    for stage in ("before", "after"):
        games = [reply["response"] for row in result["prompts"] for reply in row[stage]]
        moves = [[move_in(turn["content"]) for turn in game if turn["role"] == "assistant"] for game in games]
        wasted = [sum(turn["content"].startswith("Nothing moved") for turn in game) for game in games]
        won = fmean(WON in game[-1]["content"] for game in games)
        print(
            f"{stage}, {len(games)} held-out games: {won:.0%} won, "
            f"game score {result[stage]['outcome']:.1f}, {fmean(map(all, moves)):.0%} with no malformed move, "
            f"{fmean(sum(map(bool, game)) for game in moves):.1f} moves a game, "
            f"of which {fmean(wasted):.1f} moved nothing"
        )


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rubricate").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--output")
    options = parser.parse_args()
    report(train(options.config, output=options.output, rollout_func=play))
