"""Trains an agent to play 2048 from a plain-English goal: python examples/2048/train.py examples/2048/cpu.yaml"""

import argparse
import copy
import logging
from statistics import fmean
from typing import Any

from game import MOVES, WON, Game
from trl.models import unwrap_model_for_generation

from rubricate.training import train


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

    def take_turn(self, move: str) -> None:
        chosen, *rest_of_the_word = self._tokenizer.encode(move, add_special_tokens=False)
        self._extend([chosen], 1)
        self._extend(rest_of_the_word, 0)
        told = {"role": "user", "content": self.game.play(move)}
        self.messages += [{"role": "assistant", "content": move}, told]
        between = self._rendered([told, {"role": "assistant", "content": "\0"}, told]).partition("\0")[2]
        ids = self._tokenizer.encode(between, add_special_tokens=False)
        length = len(self.completion_ids) + len(ids) + len(move)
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
    """TRL's `rollout_func`: a game for each prompt, all moving in step.

    The policy samples among the four moves. Left free, a small one seldom names any, and has nothing to learn from.
    """
    moves = {trainer.processing_class.encode(move, add_special_tokens=False)[0]: move for move in MOVES}
    episodes = [Episode(prompt, trainer) for prompt in prompts]
    sampling = copy.deepcopy(trainer.generation_config)
    sampling.max_new_tokens = 1
    with unwrap_model_for_generation(
        trainer.model_wrapped, trainer.accelerator, generation_kwargs=trainer.generation_kwargs
    ) as model:
        while playing := [episode for episode in episodes if not episode.is_over]:
            so_far = {"input_ids": [episode.prompt_ids + episode.completion_ids for episode in playing]}
            batch = trainer.processing_class.pad(so_far, padding_side="left", return_tensors="pt").to(model.device)
            ids = model.generate(**batch, generation_config=sampling, prefix_allowed_tokens_fn=lambda *_: list(moves))
            for episode, token in zip(playing, ids[:, -1].tolist(), strict=True):
                episode.take_turn(moves[token])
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
        moves = fmean(sum(turn["role"] == "assistant" for turn in game) for game in games)
        wasted = fmean(sum(turn["content"].startswith("Nothing moved") for turn in game) for game in games)
        won = fmean(WON in game[-1]["content"] for game in games)
        print(
            f"{stage}, {len(games)} held-out games: {won:.0%} won, game score {result[stage]['outcome']:.1f}, "
            f"{moves:.1f} moves a game, of which {wasted:.1f} moved nothing"
        )


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rubricate").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--output")
    options = parser.parse_args()
    report(train(options.config, output=options.output, rollout_func=play))
