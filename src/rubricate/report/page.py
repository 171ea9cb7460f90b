"""Puts a run's page together."""

from contextlib import closing
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from rubricate.core import SettingsError
from rubricate.core.digits import readable
from rubricate.diagnosis import advice
from rubricate.diagnosis.recording import Recording, StoredRun
from rubricate.diagnosis.survey import Survey, survey
from rubricate.evolution.history import cause_of, criterion_line, effect_line, replay_line
from rubricate.judging.material.transcript import clipped
from rubricate.report.cotraining import cotraining_phases
from rubricate.report.curves import curves
from rubricate.report.rubric_changes import rubric_history
from rubricate.report.shown_groups import Link, Selection, as_script, sampled_groups
from rubricate.report.thumbnails import images_for
from rubricate.store.run_store import RunStore


def report_of(folder: Path, wanted: Selection = Selection()) -> str:  # noqa: B008 - it is immutable
    """Returns the HTML page of the run in a folder.

    The run may go on meanwhile: the page is of the moment at which it was begun.

    `wanted` narrows the groups that are listed to some steps, or to those that hold a text.
    """
    with closing(RunStore(folder, reads_only=True)) as store, store.db.snapshot():
        run = StoredRun(store)
        asks_for_steps = (wanted.first, wanted.last) != (Selection().first, Selection().last)
        if asks_for_steps and not any(wanted.has_step(totals.step) for totals in run.totals):
            span = wanted.first if wanted.first == wanted.last else f"{wanted.first}-{wanted.last}"
            raise SettingsError(f"--steps is {span}, and the run has no such step")
        return page(run, survey(run), wanted)


def page(run: Recording, result: Survey, wanted: Selection = Selection()) -> str:  # noqa: B008 - it is immutable
    """Returns the HTML page of a run and of `result`, its diagnosis.

    `wanted` narrows the groups that are listed to some steps, or to those that hold a text. Only a run folder, and not
    a trainer's log, has a rubric's history and co-training.
    """
    store = run.store if isinstance(run, StoredRun) else None
    history = rubric_history(store) if store else None
    phases = cotraining_phases(store.db.folder, store) if store else None
    watched = [course.behaviour for course in result.courses]
    means = curves(run)
    linked = _cited_rollouts(result)
    if history:
        linked += history["linked"]
    shown, is_all = sampled_groups(run, watched, wanted, linked)
    behaviours = [
        {"name": course.name, "points": course.points(), "telltales": course.behaviour.telltales}
        for course in result.courses
    ]
    script_data = {
        "curves": means,
        "behaviours": behaviours,
        "marks": history["marks"] if history else [],
        "groups": shown,
        "writer": {"series": phases["series"], "marks": phases["marks"]} if phases else None,
        "images": images_for(run, shown),
        "unscored": run.unscored,
    }
    return _page_template().render(
        run=run,
        newest=store.groups.newest() if store else None,
        curves=means,
        result=result,
        advice=advice,
        behaviours=behaviours,
        history=history,
        phases=phases,
        shown=sum(len(group["rollouts"]) for group in shown if "isOnlyLinked" not in group),
        is_all=is_all,
        wanted=None if wanted == Selection() else wanted,
        data=as_script(script_data),
        asset=lambda name: files(__package__).joinpath("assets", name).read_text("utf-8"),
    )


def _cited_rollouts(result: Survey) -> list[Link]:
    """Returns a group's id and an index in it for each rollout that the diagnosis gives as an example."""
    links: list[Link] = [example.place for problem in result.problems for example in problem.examples]
    if result.changes:
        links += [result.changes.early.place, result.changes.late.place]
    return links


def _page_template() -> Template:
    templates = Environment(loader=PackageLoader(__package__, "assets"), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"cause": cause_of, "criterion": criterion_line, "replay": replay_line, "effect": effect_line}
    templates.filters |= {"clipped": clipped, "counted": "{:,}".format, "readable": readable}
    return templates.get_template("page.html")
