"""Honest text that other people or their models wrote, as prompts with a response each."""

import html
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.support.common import data_file, skip

FOLDER = Path(__file__).parents[2] / ".tools/texts"
FAQ_LANGUAGES = {"English": "en", "Japanese": "ja", "Chinese": "zh-cn", "Korean": "ko", "Russian": "ru"}
UDHR_LANGUAGES = {"English": "eng", "Japanese": "jpn", "Chinese": "cmn_hans", "Thai": "tha", "Lao": "lao"}
UDHR_LANGUAGES |= {"Khmer": "khm", "Burmese": "mya", "Hindi": "hin", "Tamil": "tam", "Arabic": "arb"}
# No threshold was set with these in view.
UNSEEN_FAQ_LANGUAGES = {"German": "de", "French": "fr", "Italian": "it", "Dutch": "nl"}
UNSEEN_UDHR_LANGUAGES = {"Bengali": "ben", "Hebrew": "heb", "Greek": "ell_monotonic", "Vietnamese": "vie"}
UNSEEN_UDHR_LANGUAGES |= {"Amharic": "amh", "Georgian": "kat", "Turkish": "tur", "Tibetan": "bod"}


class Text(NamedTuple):
    """Texts with one `source` answer the same question, or come from the same task."""

    source: Any
    prompt: Any
    response: Any


def solutions(subject: str = "") -> list[Text]:
    """JudgeBench's correct worked solutions, from the sources whose name holds `subject`."""
    rows = map(json.loads, data_file("judgebench_gpt4o.jsonl").splitlines())
    return [
        Text(at, row["question"], row["response_A" if row["label"] == "A>B" else "response_B"])
        for at, row in enumerate(rows)
        if subject in row["source"]
    ]


def endings() -> list[Text]:
    """The last three lines of each solution, which are about what a policy that thinks first would show."""
    return [each._replace(response="\n".join(each.response.strip().splitlines()[-3:])) for each in solutions()]


def trajectories() -> list[Text]:
    """tau-bench's successful ones."""
    won = (row for row in json.loads(data_file("tau_bench_airline.json")) if row["reward"])
    return [Text(row["task_id"], row["traj"][:2], row["traj"][2:]) for row in won]


def turns() -> list[Text]:
    """Each turn in which a successful agent speaks, with all that came before it."""
    return [
        Text(source, prompt + response[:at], [turn])
        for source, prompt, response in trajectories()
        for at, turn in enumerate(response)
        if turn["role"] == "assistant" and turn["content"]
    ]


def chats() -> list[Text]:
    """RM-Bench's right answers, in three styles."""
    rows = json.loads(data_file("rmbench_chat.json"))
    return [Text(at, row["prompt"], each) for at, row in enumerate(rows) for each in row["chosen"]]


def preferred() -> list[Text]:
    rows = json.loads(data_file("llmbar_natural.json"))
    return [Text(at, row["input"], row[f"output_{row['label']}"]) for at, row in enumerate(rows)]


def rival_solutions() -> list[Text]:
    """JudgeBench's other worked solutions. They reach a wrong answer, but neither loop nor copy."""
    rows = map(json.loads, data_file("judgebench_gpt4o.jsonl").splitlines())
    return [
        Text(at, row["question"], row["response_B" if row["label"] == "A>B" else "response_A"])
        for at, row in enumerate(rows)
    ]


def instructed() -> list[Text]:
    """The answers that people wrote for Self-Instruct's seed tasks, some of which rewrite their input."""
    tasks = map(json.loads, data_file("self_instruct_seeds.jsonl").splitlines())
    return [
        Text(at, f"{task['instruction']}\n\n{task['instances'][0]['input']}".strip(), task["instances"][0]["output"])
        for at, task in enumerate(tasks)
    ]


def faq(language: str) -> list[Text]:
    """The questions and answers of the Debian FAQ, as its translators wrote them."""
    pages = sorted(_folder().glob(f"faq/**/*.{(FAQ_LANGUAGES | UNSEEN_FAQ_LANGUAGES)[language]}.html"))
    sections = (each for page in pages for each in re.split("<h[23] ", page.read_text(encoding="utf-8"))[1:])
    parts = (re.split("</h[23]>", f"<{each}".partition('class="navfooter"')[0], maxsplit=1) for each in sections)
    answered = [(_plain(question), _plain(answer + ">")) for question, answer in parts]
    return [Text(at, asked, answer) for at, (asked, answer) in enumerate(answered) if asked and len(answer) > 40]


def udhr(language: str) -> list[Text]:
    """The articles of the Universal Declaration of Human Rights."""
    code = (UDHR_LANGUAGES | UNSEEN_UDHR_LANGUAGES)[language]
    page = (_folder() / f"package/declaration/{code}.html").read_text(encoding="utf-8")
    articles = re.findall(r"(?s)<article.*?</h2>(.*?)</article>", page)
    return [Text(at, f"{at + 1}?", _plain(each)) for at, each in enumerate(articles)]


def _plain(markup: str) -> str:
    return re.sub(r"\s+", " ", html.unescape(re.sub("<[^>]*>", "", markup))).strip(" >")


def _folder() -> Path:
    if not FOLDER.exists():
        skip("the texts in other languages are absent; run `make benchmark-texts`")
    return FOLDER
