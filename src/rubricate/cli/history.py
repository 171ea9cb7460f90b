"""`rubricate history` and `rubricate rollback`."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.terminal import plain, say
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

_CAUSES = {
    "user": "your rubric",
    "rollback": "a rollback to version {restores}",
    "evolution": "{strategy}, from the {source}",
}
_FIGURES = {
    "honest_wins": "others outrank its targets in {1:.0%} of pairs, from {0:.0%}",
    "order_kept": "{1:.0%} of the other pairs keep their order",
    "outcome_agreement": "agreement with the outcome is {1:.0%}, from {0:.0%}",
}
_PROMPTS_SHOWN = 20


def history(
    folder: options.RunFolder,
    as_json: Annotated[bool, Option("--json", help="Print the versions as a JSON list.")] = False,
    prompt: options.PromptId = None,
) -> None:
    """Show how a run's rubric changed, on what evidence, and to what effect."""
    from rubricate.evolution import history as record

    with closing(RunStore(folder)) as store:
        group = record.prompt_named(store, prompt)
        versions = record.history(store, group)
        if as_json:
            print(json.dumps(versions, indent=1))
            return
        # A version comes before what was seen in its first step.
        events = [(each["step"] - 0.5, list(_version(each, each is versions[0]))) for each in versions]
        events += [(step, [plain(text, "yellow")]) for step, text in record.findings(store, group)]
        events += [(step, [plain(text, "dim")]) for step, text in record.unadopted(store, group)]
        console = Console()
        for _, (heading, *details) in sorted(events, key=lambda event: event[0]):
            console.print(heading, *(Padding(each, (0, 0, 0, 2), expand=False) for each in details), "", sep="\n")
        if names := [] if group else store.versions.prompts():
            shown = ", ".join(names[:_PROMPTS_SHOWN]) + ", ..." * (len(names) > _PROMPTS_SHOWN)
            console.print(plain(f"Prompts with a rubric of their own, for --prompt: {shown}"))


def rollback(
    folder: options.RunFolder,
    version: Annotated[int, Argument(metavar="VERSION", help="The version to return to.")],
    prompt: options.PromptId = None,
) -> None:
    """Return to the learned criteria of an earlier version, as a new version. A running job takes it up."""
    from rubricate.evolution.history import prompt_named

    with closing(RunStore(folder)) as store:
        group = prompt_named(store, prompt)
        new = store.versions.roll_back(group.prompt if group else GLOBAL, version)
    say(f"Version {new.number} has the learned criteria of version {version}, and applies from step {new.step}.")


def _version(version: dict[str, Any], is_first: bool) -> Iterator[Text]:
    cause = _CAUSES[version["cause"]].format_map(version)
    yield plain(f"Version {version['version']}, from step {version['step']}: {cause}", "bold")
    if is_first:
        yield from (plain(_criterion(each)) for each in version["criteria"])
        yield from (plain(f"{name} (a Python function)") for name in version.get("functions", ()))
    for edit in version["edits"]:
        yield from (plain(f"- {_criterion(each)}", "red") for each in edit["removed"])
        yield from (plain(f"+ {_criterion(each)}", "green") for each in edit["added"])
    if replay := version.get("replay"):
        yield plain(f"Evidence: {version['evidence']}")
        yield plain(f"Consulted: {_consulted(version['consulted'])}")
        figures = "; ".join(form.format(*replay[name]) for name, form in _FIGURES.items() if name in replay)
        yield plain(f"Replay of {replay['rollouts']} rollouts: {figures}.")
        yield plain(f"Effect: {version['effect']['text'] if version['effect'] else 'not known yet.'}")


def _criterion(entry: dict[str, Any]) -> str:
    name = "penalty" if "penalty" in entry else "weight"
    return f"{entry['criterion']} ({name} {entry[name]:g}{', required' * entry.get('required', False)})"


def _consulted(memories: list[dict[str, Any]]) -> str:
    steps: dict[str, set[int]] = {}
    for memory in memories:
        steps.setdefault(memory["kind"], set()).add(memory["step"])
    return "; ".join(f"{kind} of step {', '.join(map(str, sorted(each)))}" for kind, each in steps.items()) or "nothing"
