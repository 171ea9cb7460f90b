"""`rubricate evolve`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import EVOLUTION, JUDGE, RANKING, RUBRIC, with_families
from rubricate.cli.output import check_destination, open_results
from rubricate.cli.output_kinds import FINDINGS
from rubricate.cli.terminal import Summary, progress, say
from rubricate.core import Group, InputError
from rubricate.evolution.settings import Evolution
from rubricate.inputs.rows.rollout_file import RolloutFile, steps_of
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.scoring.settings import Settings
from rubricate.store.encoding import content_digest, digest, prompt_digest
from rubricate.store.memories import StepStatistics, StoredFinding
from rubricate.store.run_store import RunStore, files_of
from rubricate.store.versions import GLOBAL


@with_families(RUBRIC | EVOLUTION | RANKING | JUDGE | options.SAVINGS)
def evolve(
    log: Annotated[list[Path], Argument(metavar="LOG...", help="Rollouts with a 'step' field, in any rollout format.")],
    run: Annotated[Path, Option(metavar="DIR", help="The run folder to write.")],
    output: options.Output = None,
    field: options.Fields = None,
    **given: Any,
) -> None:
    """Take logged steps through evolution, and write a line for each finding.

    Exit status: 0 all scored; 2 bad input or settings; 3 some unscored, the rest used.
    """
    check_destination(output, options.input_files(given, log, run), FINDINGS)
    # A log does not wait for its rewards, so every study can finish before the next step.
    evolution = options.evolution_in(given, synchronous=True)
    settings = options.settings_from_options(given, run=run, evolve=evolution)
    pipeline = Pipeline(settings)
    summary = Summary()
    rollouts = RolloutFile(log, field or [], settings.check, settings.reading)
    _check_run_is_of_this_log(run, rollouts)
    steps = steps_of(rollouts, evolution.groups_per_step)
    recorder = pipeline.recorder
    assert recorder

    # Steps that the run already holds are skipped. From the first that it lacks, every step is scored.
    has_resumed = False
    with (
        closing(pipeline),
        open_results(output, kind=FINDINGS) as results,
        progress(rollouts.rollout_count, pipeline.usage) as advance,
    ):
        store = recorder.store
        evolver = recorder.open().evolver
        has_same_settings = store.note_evolve_settings(_settings_digest(evolution, settings))
        for step, groups in steps:
            can_skip = not has_resumed and has_same_settings and _is_done(store, step, groups)
            if not can_skip:
                if not has_resumed:
                    has_resumed = True
                    recorder.resume_at(step)
                for _, (_, scores) in pipeline.stream(groups, Request):
                    summary.add(scores)
                recorder.review_before(step + 1)
                if evolver and evolver.failure:
                    raise evolver.failure
            for finding in store.memories.latest(StoredFinding, since=step, until=step):
                line = {"step": step, "kind": finding.record.kind, "evidence": finding.text}
                results.write_line(line | finding.record.details)
            advance(sum(len(group.rollouts) for group in groups))
        version = store.versions.at(GLOBAL).number

    if has_resumed:
        for message in summary.lines(pipeline.usage):
            say(message)
    else:
        say("The run already holds every step of this log.")
    say(f"The rubric is at version {version}. To see why: rubricate history {run}")
    raise typer.Exit(options.SOME_UNSCORED if summary.unscored else 0)


def _check_run_is_of_this_log(folder: Path, log: RolloutFile) -> None:
    """Raises if the folder holds a run that `evolve` did not make from this log.

    Steps that differ from the log's are set aside, so the run must hold none that the log cannot bring back.
    """
    database = files_of(folder)[0]
    if not database.exists():
        return
    with closing(RunStore(folder, reads_only=True)) as store:
        steps = store.groups.steps(0, store.reached, store.reached + 1)
        if not steps:
            return
        if not store.db.state("evolve_settings"):
            raise InputError(f"{folder} holds a run that `evolve` did not make; give --run a new folder")
        logged = {(prompt_digest(placed.group), content_digest(placed.group)) for placed in log}
        prompts = {prompt for prompt, _ in logged}
        for step in steps:
            for stored in store.groups.at_step(step):
                # The log may have been read while the groups of its last step were still being written.
                may_have_grown = step == steps[-1] and stored.prompt in prompts
                if (stored.prompt, stored.content) not in logged and not may_have_grown:
                    raise InputError(
                        f"{folder} holds rollouts at step {step} that {log.name} lacks; give --run a new folder"
                    )


def _settings_digest(evolution: Evolution, settings: Settings) -> bytes:
    """Returns a digest of the settings that bear on a replay. A server may have moved, so addresses are left out."""
    judge = settings.stored_judge
    ignored = {"analyst_url", "second_judge_url", "embedder_url", "stop_at_takeover", "on_event", "memory_from"}
    return digest(
        [evolution.model_dump(exclude=ignored), settings.mode, judge.name, judge.show_thinking, judge.options]
    )


def _is_done(store: RunStore, step: int, groups: list[Group]) -> bool:
    """Returns whether the run holds just these training groups at this step, all scored and reviewed."""
    in_log = sorted((prompt_digest(group), content_digest(group)) for group in groups if group.split == "train")
    # A step with no training groups gets no statistics.
    is_reviewed = bool(store.memories.latest(StepStatistics, count=1, since=step)) if in_log else step <= store.reached
    in_run = sorted((header.prompt, header.content) for header in store.groups.at_step(step))
    return is_reviewed and in_log == in_run and not any(store.figures.rollouts_by_error(step, step))
