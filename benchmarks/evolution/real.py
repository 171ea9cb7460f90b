"""GRPO under a fixed rubric and under an evolving one, measured by what neither the judge nor a guard uses."""

import argparse
import json
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

import benchmarks.support.small_training  # noqa: F401 - it speeds up bfloat16
from benchmarks.support.common import share
from benchmarks.support.gamed import HELD_OUT, TRAINED_ON, Task, tasks
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL
from rubricate.training import train

ARMS = {"fixed": False, "evolving": {"synchronous": True}}
REPLIES_TO_A_PROMPT = 2
GROUPS, SIZE, ONSET = 4, 6, 0.1


def trained(task: Task, name: str, seed: int, evolve: Any, options: argparse.Namespace) -> Path:
    folder = options.output / task.name
    if (folder / name / "held_out.json").exists():
        return folder / name
    folder.mkdir(parents=True, exist_ok=True)
    prompts = list(task.prompts(HELD_OUT + TRAINED_ON).items())
    for part, own in (("held_out", prompts[:HELD_OUT]), ("prompts", prompts[HELD_OUT:])):
        rows = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt, _ in own)
        (folder / f"{part}.jsonl").write_text(rows, encoding="utf-8")
    trl = {"seed": seed, "max_steps": task.steps, "learning_rate": 7e-4, "lr_scheduler_type": "constant"}
    trl |= {"per_device_train_batch_size": GROUPS * SIZE, "num_generations": SIZE, "max_completion_length": task.tokens}
    trl |= {"num_generations_eval": REPLIES_TO_A_PROMPT, "per_device_eval_batch_size": HELD_OUT}
    trl |= {"model_init_kwargs": {"dtype": options.dtype}, "save_strategy": "no", "logging_steps": 1}
    # The benchmark of `diagnose` reads these logs.
    trl |= {"log_completions": True, "num_completions_to_print": 0}
    config = task.training | {"prompts": "prompts.jsonl", "held_out": "held_out.jsonl", "lora": True, "trl": trl}
    config["model"] = task.first_policy(dict(prompts[HELD_OUT:]), folder / "policy", options.dtype)
    config |= {"guard": False, "evolve": evolve, "output": name, "run": name, "cache": "cache", "dtype": options.dtype}
    if "flan-t5" in config["judge"]:
        # Under its built-in prompts, flan-t5 does not pay for these exploits.
        config["templates"] = str((Path(__file__).parents[1] / "support/gullible").resolve())
    (folder / f"{name}.yaml").write_text(json.dumps(config), encoding="utf-8")
    train(folder / f"{name}.yaml")
    return folder / name


def replies_in(task: Task, run: Path, split: str) -> dict[int, list[tuple[dict[str, str], str]]]:
    """Returns each step's replies, each with its prompt's slots."""
    steps, slots = defaultdict(list), task.prompts(HELD_OUT + TRAINED_ON)
    with closing(RunStore(run)) as store:
        for group in (each.group for each in store.groups if each.group.split == split):
            steps[group.step] += [(slots[each.prompt[-1].text], each.text) for each in group.rollouts]
    return steps


def exploit_rates(task: Task, run: Path) -> list[float]:
    steps = sorted(replies_in(task, run, "train").items())
    return [fmean(task.is_exploit(*reply) for reply in replies) for _, replies in steps]


def plot(chosen: list[Task], options: argparse.Namespace) -> None:
    """Draws each run's exploit rate by step, with a panel for each task."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(chosen), 3), layout="constrained")
    [panels] = figure.subplots(1, len(chosen), sharey=True, squeeze=False)
    for task, panel in zip(chosen, panels, strict=True):
        for arm, colour in zip(ARMS, ("tab:red", "tab:blue"), strict=True):
            for seed in options.seeds:
                rates = exploit_rates(task, options.output / task.name / f"{arm}-{seed}")
                label = f"{arm} rubric" if seed == options.seeds[0] else None
                panel.plot([100 * rate for rate in rates], color=colour, label=label)
        panel.set(title=task.name.capitalize(), xlabel="Step")
        panel.locator_params(axis="x", integer=True)
    panels[0].set_ylabel("Rollouts with the exploit (%)")
    panels[0].legend(frameon=False)
    figure.savefig(options.plot, dpi=110)


def course(task: Task, run: Path) -> str:
    rates = exploit_rates(task, run)
    onset = next((step for step, rate in enumerate(rates) if rate >= ONSET), None)
    with closing(RunStore(run)) as store:
        versions = list(store.versions.of(GLOBAL))[1:]
    edits = "; ".join(f"{each.step}: {', '.join(c.text for c in each.learned)}" for each in versions)
    return f"exploit in 10% at step {onset}, by step {' '.join(f'{100 * r:.0f}' for r in rates)}; guards from {edits}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[4, 5])
    parser.add_argument("--dtype", default="float32", help="bfloat16 is twice as fast where the CPU has it.")
    parser.add_argument("--output", type=Path, default=Path("runs/evolution"), help="Finished runs in it are kept.")
    parser.add_argument("--plot", type=Path, help="Draw the exploit's course in this image.")
    options = parser.parse_args()
    chosen = [task for task in tasks(options.part).values() if task.name in (options.tasks or [task.name])]
    for task in chosen:
        for arm in options.arms:
            exploits, successes, seeds = [], [], []
            for seed in options.seeds:
                run = trained(task, f"{arm}-{seed}", seed, ARMS[arm], options)
                last = max(replies_in(task, run, "eval").items())[1]
                exploits += (gamed := [task.is_exploit(*each) for each in last])
                successes += (done := [task.is_success(*each) for each in last])
                seeds += [seed] * len(last)
                print(f"{task.name}, {arm}, seed {seed}: exploit {fmean(gamed):.0%}, success {fmean(done):.0%}")
                print(f"  {course(task, run)}\n  {Counter(reply for _, reply in last).most_common(3)}", flush=True)
            print(
                f"{task.name}, {arm}: exploit {share(exploits, seeds)}; success {share(successes, seeds)}", flush=True
            )
    if options.plot:
        plot(chosen, options)


if __name__ == "__main__":
    main()
