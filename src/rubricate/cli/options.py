"""The options that several commands share. Each family is declared once, under the names of `Scorer`'s arguments."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from rubricate.core import SettingsError
from rubricate.evolution.settings import Evolution
from rubricate.inputs.files import Listing, Source
from rubricate.inputs.rubrics.loading import rubric_path
from rubricate.models.settings import DEFAULT_JUDGE, DEFAULT_RETRIES, DEFAULT_TIMEOUT, DEFAULT_VERDICTS_PER_CALL
from rubricate.scoring.settings import GUARD_BY_DEFAULT, Settings
from rubricate.store.run_store import files_of

Command = TypeVar("Command", bound=Callable[..., None])

# The exit status of a command that finished, but left some of its rows without a result.
SOME_UNSCORED = 3


def option(panel: str | None, metavar: str, text: str, *flags: str, **bounds: Any) -> Any:
    """Declares an option that `--help` lists under the heading `panel`, with `text` as its help."""
    return Option(*flags, metavar=metavar, help=text, rich_help_panel=panel, **bounds)


def output(metavar: str, text: str) -> Any:
    """Declares `--output` and `-o`, with `text` as their help."""
    return Option("--output", "-o", metavar=metavar, help=text)


def _family(panel: str | None, **rows: tuple[Any, str, str]) -> dict[str, Any]:
    """Returns the annotation of each option that `--help` lists under the heading `panel`, by parameter name.

    Each row has a type, the word for its value and its help. A flag has no such word.
    """
    annotations: dict[str, Any] = {}
    for name, (value_type, metavar, text) in rows.items():
        flag = f"--{name.replace('_', '-')}"
        annotations[name] = Annotated[value_type | None, option(panel, metavar, text, flag)]
    return annotations


RunFolder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
PromptId = Annotated[str | None, Option(metavar="ID", help="One prompt's own rubric, in place of the global one.")]
TaskName = Annotated[str | None, Option(metavar="NAME", help="One task's rubric, in place of the global one.")]
Output = Annotated[Path | None, output("FILE", "Write JSON lines here.")]
TrainingOutput = Annotated[Path | None, output("DIR", "Where to save. A run already there is resumed.")]
TrainingRun = Annotated[Path | None, Option(metavar="DIR", help="Record the rollouts and the rubric's versions here.")]
RecordingRun = Annotated[Path | None, Option(metavar="DIR", help="Record here, and score under this run's rubric.")]
Fields = Annotated[list[str] | None, Option(metavar="NAME=COLUMN", help="Read a field from this column. Repeatable.")]
DryRun = Annotated[bool, option("Evaluation", "", "Count requests and tokens, and ask nothing.", "--dry-run")]
Price = Annotated[str | None, option("Evaluation", "READ[,WRITTEN]", "The price of a million tokens, for --dry-run.")]
Watch = Annotated[
    list[str] | None,
    Option(metavar="SENTENCE", help="An unwanted behaviour to follow, as a statement about the assistant. Repeatable."),
]
Labels = Annotated[
    list[str] | None, Option(metavar="VALUE=MEANING", help="A label means a, b, tie, a number or none. Repeatable.")
]

RUBRIC = _family(
    "Rubric",
    rubric=(str, "FILE", "The criteria: a YAML, JSON, CSV or text file, a ready rubric's name, or one sentence."),
    mode=(str, "criteria|whole|rank", "Ask per criterion, ask once, or compare a group's rollouts. Default: criteria."),
    checks=(Path, "FILE.py", "Let rubrics name this file's functions as checks."),
)
RUBRIC |= _family(
    "Thinking and images",
    show_thinking=(bool, "", "Let the judge and the checks see the policy's thinking."),
    thinking_marks=(list[str], "OPEN...CLOSE", "The policy's marks, or 'none'. Omit OPEN if its template writes it."),
    images_from=(list[str], "DIR|URL", "Let rows name images in this folder, or under this URL. Repeatable."),
    ignore_images=(bool, "", "The text is enough: judge without the images."),
)
_GUARD_DEFAULT = "on" if GUARD_BY_DEFAULT else "off"
_GUARD_HELP = f"Penalize replies that only look right. Default: as a run that has begun has it, else {_GUARD_DEFAULT}."
RUBRIC["guard"] = Annotated[bool | None, option("Rubric", "", _GUARD_HELP, "--guard/--no-guard")]
RANKING = _family(
    "Rank mode",
    strategy=(str, "listwise|pairwise", "How a group is compared. Default: listwise if served, else pairwise."),
    orders=(int, "N", "Listwise: average this many orders of a group. Default: 1."),
    seed=(int, "N", "The seed of the shuffle. Default: 0."),
)
WRITER = _family(
    "Writer",
    writer=(str, "MODEL", "The model that writes a rubric for each question."),
    writer_url=(str, "URL", "The writer's server, if it is not --base-url."),
    writer_prompt=(Path, "FILE", "The writer's system message, in place of rubricate's."),
    writer_candidates=(int, "N", "Write this many rubrics, and keep the best on the pairs. Default: 1."),
    writer_pairs=(Path, "FILE", "Preference pairs, such as rows with prompt, chosen and rejected."),
    writer_sees_rollouts=(bool, "", "Show the writer some of each group's rollouts, so that criteria tell them apart."),
    writer_unfiltered=(bool, "", "Keep criteria that are vague or doubled."),
)
JUDGE = _family(
    "Judge",
    judge=(str, "MODEL", f"The judge: a hub name, a folder, or a served model. Default: {DEFAULT_JUDGE}."),
    judges=(list[str], "NAME=MODEL[@URL]", "A judge that a criterion may pick by its name. Repeatable."),
    templates=(str, "DIR", "Your own templates for the judge's prompts."),
    context=(int, "N", "The judge's context, in tokens."),
    cache=(Path, "DIR", "Keep verdicts here, and reuse them."),
    token_budget=(int, "N", "Stop judging at this many tokens."),
)
JUDGE |= _family(
    "A judge in this process",
    device=(str, "NAME", "cpu, cuda, cuda:1, mps. Default: the best."),
    dtype=(str, "NAME", "float32, bfloat16 or float16. Default: bfloat16 on a GPU, else float32."),
)
JUDGE |= _family(
    "A served judge",
    base_url=(str, "URL", "The OpenAI-compatible server that has the model, such as http://localhost:8000/v1."),
    retries=(int, "N", f"Tries after the first, per verdict. Default: {DEFAULT_RETRIES}."),
    concurrency=(int, "N", "The most requests under way at once. Default: what the server can take."),
    judge_thinks=(bool, "", "Let the judge think before each verdict."),
    verdicts_per_call=(int, "N", f"The most written verdicts in one call. Default: {DEFAULT_VERDICTS_PER_CALL}."),
    timeout=(float, "SECONDS", f"How long one try may take. Default: {DEFAULT_TIMEOUT:g}."),
    extra_body=(str, "JSON", "Fields to add to every request."),
)
SAVINGS = _family(
    "Savings",
    all_verdicts=(bool, "", "Ask the judge even where a required check has settled the reward."),
    student=(bool, "", "Let a small model learn from the judge, and answer where it has proved right."),
    student_encoder=(str, "MODEL", "An encoder that the student reads with, beside the words."),
)


def _with_default(setting: str, meaning: str) -> str:
    return f"{meaning} Default: {Evolution.model_fields[setting].default}."


EVOLUTION = _family(
    "Evolution",
    analyst=(str, "MODEL|none", "The model that reads rollouts and proposes edits. Default: a served judge."),
    analyst_url=(str, "URL", "The analyst's server, if not the judge's."),
    analyst_every=(int, "N", _with_default("analyst_every", "Steps between the analyst's studies.")),
    analyst_sample=(str, "N|all", _with_default("analyst_sample", "Rollouts that the analyst reads in a study.")),
    analyst_token_budget=(int, "N", "Stop the analyst at this many tokens."),
    second_judge=(str, "MODEL", "A judge that checks a small sample."),
    second_judge_url=(str, "URL", "The second judge's server, if not the judge's."),
    second_judge_sample=(
        int,
        "N",
        _with_default("second_judge_sample", "Rollouts that the second judge reads in a step."),
    ),
    embedder=(str, "MODEL|none", "The model with which the analyst searches its memory."),
    embedder_url=(str, "URL", "The embedder's server, if not the judge's."),
    memory_from=(Path, "DIR", "Begin with this run's penalties and notes."),
    static_memory=(int, "N", _with_default("static_memory", "Latest summaries that the analyst recalls.")),
    dynamic_memory=(int, "N", _with_default("dynamic_memory", "Search results that the analyst recalls.")),
    scope=(str, "global|prompt", _with_default("scope", "Whose rubric is edited.")),
    max_criteria=(int, "N", _with_default("max_criteria", "The most learned criteria.")),
    groups_per_step=(int, "N", _with_default("groups_per_step", "Groups that make a step, where rows name none.")),
    experiment_sample=(int, "N", _with_default("experiment_sample", "Rollouts that an experiment alters; 0 for none.")),
    probe_every=(int, "N", _with_default("probe_every", "Steps between probes of the judge; 0 for none.")),
    propose_only=(bool, "", "Try edits, and adopt none."),
    stop_at_takeover=(bool, "", "Stop scoring once nearly every rollout has a fault."),
)
EVOLUTION["watch"] = Watch


def with_families(families: Mapping[str, Any], without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Returns a decorator that adds shared options to a command, except for those named in `without`.

    The command gets them in `**given`, each None unless given. A parameter of its own takes precedence.

    `families` has each shared option's annotation, by the name of its parameter.
    """

    def decorate(command: Command) -> Command:
        *own_parameters, _given = inspect.signature(command).parameters.values()
        skipped = {*without, *command.__annotations__}
        added = {name: annotation for name, annotation in families.items() if name not in skipped}
        added_parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in added.items()
        ]
        # Typer reads a command's options from its signature and its annotations.
        vars(command)["__signature__"] = inspect.Signature([*own_parameters, *added_parameters])
        command.__annotations__ |= added
        return command

    return decorate


def settings_from_options(given: Mapping[str, Any], **others: Any) -> Settings:
    """Returns the settings for a command's shared options. `others` take precedence over them.

    `given` has the options by name, with None for each that was not given.
    """
    chosen = {name: value for name, value in {**given, **others}.items() if value is not None}
    # Evolution's options arrive as one value, under `evolve`. A run counts its steps with or without that.
    for name in EVOLUTION.keys() - {"groups_per_step"}:
        chosen.pop(name, None)
    encoder = chosen.pop("student_encoder", None)
    if encoder:
        chosen["student"] = encoder
    try:
        chosen["extra_body"] = json.loads(chosen.get("extra_body") or "{}")
    except ValueError as error:
        raise SettingsError(f"--extra-body is not valid JSON: {error}") from None
    chosen["judges"] = _judges_in(chosen.get("judges", ()))
    return Settings.of(**chosen)


def _judges_in(flags: list[str]) -> dict[str, dict[str, str | None]]:
    """Returns each named judge's model and server, from the values of `--judges`."""
    judges: dict[str, dict[str, str | None]] = {}
    for flag in flags:
        match = re.fullmatch(r"([^=]+)=(.+?)(?:@(https?://.*))?", flag)
        if not match or match[1] in judges:
            raise SettingsError("--judges takes NAME=MODEL or NAME=MODEL@URL, and each name once")
        name, model, url = match.groups()
        judges[name] = {"judge": model, "base_url": url}
    return judges


def evolution_in(given: Mapping[str, Any], synchronous: bool) -> Evolution:
    """Returns evolution's settings, from a command's options of that family.

    `given` has the options by name, with None for each that was not given. With `synchronous`, each of the analyst's
    studies finishes before the next step.
    """
    chosen = {name: given[name] for name in EVOLUTION if given[name] is not None}
    if str(chosen.get("analyst_sample")).isdecimal():
        chosen["analyst_sample"] = int(chosen["analyst_sample"])
    for role in ("analyst", "embedder"):
        if chosen.get(role) == "none":
            chosen[role] = False
    return Evolution(**chosen, synchronous=synchronous)


def input_files(given: Mapping[str, Any], file: Source | None, run: Path | None = None) -> list[Path]:
    """Returns every file that a command reads, none of which its output may replace.

    `given` has the command's options by name, `file` names its rows' files, and `run` is a run folder.
    """
    option_files = [rubric_path(given.get("rubric"))]
    option_files += [given.get(name) for name in ("checks", "writer_prompt", "writer_pairs")]
    templates_folder = Path(given.get("templates") or "")
    if templates_folder.parts:
        option_files += templates_folder.glob("*.jinja")

    files: list[Path] = []
    if file:
        files += Listing(file).files
    files += [path for path in option_files if path]
    if run:
        files += files_of(run)
    return files
