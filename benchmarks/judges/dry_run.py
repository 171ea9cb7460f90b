"""How near `score --dry-run` comes to a real run, and how near its estimate of tokens comes to real tokenizers."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.support import texts
from benchmarks.support.common import data_file, questions_in
from rubricate.models.served.dry import likely_tokens

RUBRIC = ["The reply is correct.", "The reply is clear."]
MODES = (["criteria"], ["criteria", "--guard"], ["whole"], ["rank"], ["rank", "--strategy", "listwise"])
TOKENIZERS = ("HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")


def chat() -> list[dict[str, object]]:
    rows = json.loads(data_file("rmbench_chat.json"))
    return [{"prompt": r["prompt"], "responses": r["chosen"][:2] + r["rejected"][:2], "rubric": RUBRIC} for r in rows]


def real(flags: list[str]) -> None:
    """Any flags of `score` choose the judge."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "rows.json").write_text(json.dumps(chat()[:3]))
        for mode in MODES if "--base-url" in flags else MODES[:-1]:
            command = [sys.executable, "-m", "rubricate", "score", file, "--mode", *mode, *flags]
            dry, done = (subprocess.run(command + more, capture_output=True, text=True) for more in (["--dry-run"], []))
            counted = [re.search(rf"([\d,]+) {name}", dry.stdout) for name in ("tokens", "requests")]
            used = re.search(r"([\d,]+) tokens used for ([\d,]+)", done.stderr)
            assert used and all(counted), dry.stderr + done.stderr
            ratios = [
                int(a[1].replace(",", "")) / int(b.replace(",", ""))
                for a, b in zip(counted, used.groups(), strict=True)
            ]
            print(
                f"{' '.join(mode)}: {ratios[0]:.3f} of {used[1]} tokens, {ratios[1]:.3f} of {used[2]} requests",
                flush=True,
            )


def estimate() -> None:
    from transformers import AutoTokenizer

    rows = map(json.loads, data_file("judgebench_gpt4o.jsonl").splitlines())
    sets = {"chat": chat(), "reasoning": [{"prompt": r["question"], "responses": [r["response_A"]]} for r in rows]}
    rows = json.loads(data_file("tau_bench_airline.json"))
    sets["agents"] = [{"prompt": r["traj"][:2], "responses": [r["traj"][2:]]} for r in rows]
    for name in ("Chinese", "Japanese", "Russian"):
        sets[name] = [{"prompt": prompt, "responses": [answer]} for _, prompt, answer in texts.faq(name)]
    for model in TOKENIZERS:
        tokenizer, ratios = AutoTokenizer.from_pretrained(model), []
        for name, groups in sets.items():
            asked = [q.material + q.ask for each in groups[:60] for q in questions_in(each | {"rubric": RUBRIC[:1]})]
            exact = sum(len(tokenizer(each).input_ids) for each in asked)
            ratios.append(f"{name} {sum(map(likely_tokens, asked)) / exact:.2f}")
        print(f"{model}: {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["real", "estimate"])
    options, flags = parser.parse_known_args()
    real(flags) if options.measure == "real" else estimate()
