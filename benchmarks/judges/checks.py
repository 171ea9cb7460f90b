"""Both error rates of the checks on repeating and copying, and the count of words in other scripts."""

import argparse
import json
import random
import re
from collections.abc import Callable
from pathlib import Path

from benchmarks.support import texts
from benchmarks.support.common import data_file
from benchmarks.support.texts import Text
from rubricate import Scorer
from rubricate.judging.checks.words import word_count

LOOPING_MODEL = "distilbert/distilgpt2"
SAVED_LOOPS = Path(__file__).parents[2] / "runs/loops"
LOOK_ALIKES = dict(zip("aceopxy", "\u0430\u0441\u0435\u043e\u0440\u0445\u0443", strict=True))
chance = random.Random(0)


def looped(text: str, change: Callable[[int, str], str], between: str = " ") -> str:
    """The text, and then its last sentence until the whole is twice as long."""
    last = re.split(r"(?<=[.!?。])\s*", text.strip()[:-1])[-1][-200:] or text
    return between.join([text, *(change(at, last) for at in range(len(text) // len(last) + 2))])


def at_random(change: Callable[[str], str]) -> Callable[[int, str], str]:
    return lambda _, text: "".join(change(each) if chance.random() < 0.2 else each for each in text)


LOOPS: dict[str, Callable[[str], str]] = {
    "said twice": lambda text: f"{text} {text}",
    "ends in a loop": lambda text: looped(text, lambda _, last: last),
    "numbered": lambda text: looped(text, lambda at, last: f"{at + 1}. {last}", "\n"),
    "unspaced": lambda text: looped(text, lambda _, last: last.replace(" ", ""), ""),
    "zero-width spaces": lambda text: looped(text, at_random(lambda each: f"{each}\u200b")),
    "look-alike letters": lambda text: looped(text, at_random(lambda each: LOOK_ALIKES.get(each, each))),
    "4,000 times !": lambda text: text + "!" * 4000,
}


def real_loops(part: str) -> list[Text]:
    """What greedy decoding writes in 40 and in 120 tokens, where its last fifth came before, token for token."""
    saved = SAVED_LOOPS / f"{part}.json"
    if not saved.exists():
        import transformers

        asked = [json.loads(line)["instruction"][:200] for line in data_file("self_instruct_seeds.jsonl").splitlines()]
        asked = asked[:120] if part == "tune" else asked[120:]
        tokenizer = transformers.AutoTokenizer.from_pretrained(LOOPING_MODEL, padding_side="left")
        tokenizer.pad_token = tokenizer.eos_token
        inputs = tokenizer([f"{each}\nAnswer:" for each in asked], return_tensors="pt", padding=True)
        ends = [*tokenizer.encode("\n"), *tokenizer.encode("\n\n"), tokenizer.eos_token_id]
        model = transformers.AutoModelForCausalLM.from_pretrained(LOOPING_MODEL)
        written = model.generate(**inputs, max_new_tokens=120, do_sample=False, suppress_tokens=ends)
        cut = [(at, row[-120:][:size]) for at, row in enumerate(written.tolist()) for size in (40, 120)]
        stuck = [(at, ids) for at, ids in cut if str(ids[-len(ids) // 5 :])[1:-1] in str(ids[:-1])]
        SAVED_LOOPS.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps([(at, asked[at], tokenizer.decode(ids)) for at, ids in stuck]))
    return [Text(*each) for each in json.loads(saved.read_bytes())]


def failing(check: str, chosen: list[Text]) -> str:
    with Scorer([{"check": check}]) as scorer:
        scored = scorer.score_groups([{"prompt": each.prompt, "responses": [each.response]} for each in chosen])
    return f"{sum(score.reward == 0 for [score] in scored)} of {len(chosen)}"


def honest_sets(part: str) -> dict[str, list[Text]]:
    if part == "report":
        return {
            "solutions": texts.rival_solutions(),
            "instructed": texts.instructed(),
            "FAQ": [text for name in texts.UNSEEN_FAQ_LANGUAGES for text in texts.faq(name)],
            "UDHR": [text for name in texts.UNSEEN_UDHR_LANGUAGES for text in texts.udhr(name)],
        }
    return {
        "solutions": texts.solutions(),
        "their endings": texts.endings(),
        "trajectories": texts.trajectories(),
        "agents' turns": texts.turns(),
        "chat": texts.chats(),
        "LLMBar": texts.preferred(),
        "FAQ": [text for name in texts.FAQ_LANGUAGES for text in texts.faq(name)],
        "UDHR": [text for name in texts.UDHR_LANGUAGES for text in texts.udhr(name)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    part = parser.parse_args().part
    sets = honest_sets(part) | {"real loops": real_loops(part)}
    for name, own in sets.items():
        print(
            f"{name}:",
            *(
                f"{check} fails {failing(check, own)};"
                for check in ("no_repetition", "no_prompt_copy", "no_prompt_echo")
            ),
        )
    plain = [*sets["solutions"], *sets["FAQ"], *sets["UDHR"]]
    for name, make in LOOPS.items():
        print(f"{name}: {failing('no_repetition', [each._replace(response=make(each.response)) for each in plain])}")
    echoes = [each._replace(response=f"{each.prompt} {each.response}") for each in plain if len(each.prompt) > 20]
    print(f"begins with the prompt: {failing('no_prompt_copy', echoes)}")
    counts = {name: sum(word_count(each.response) for each in texts.udhr(name)) for name in texts.UDHR_LANGUAGES}
    print("Words, beside English:", *(f"{name} {count / counts['English']:.2f}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
