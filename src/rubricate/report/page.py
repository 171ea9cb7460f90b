"""Puts a run's page together."""

from contextlib import closing
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rubricate.core import SettingsError
from rubricate.core.digits import readable
from rubricate.diagnosis import advice
from rubricate.diagnosis.recording import Recording, StoredRun
from rubricate.diagnosis.survey import Survey, survey
from rubricate.evolution.history import cause_of, criterion_line, effect_line, replay_line
from rubricate.judging.material.transcript import clipped
from rubricate.report.cotraining import cotraining
from rubricate.report.curves import curves
from rubricate.report.rubric_changes import changes
from rubricate.report.shown_groups import Selection, as_script, sampled_groups
from rubricate.report.thumbnails import images_for
from rubricate.store.run_store import RunStore


def report_of(folder: Path, wanted: Selection = Selection()) -> str:  # noqa: B008 - it is immutable
    """The run may go on meanwhile: the page is of the moment at which it was begun."""
    with closing(RunStore(folder, reads_only=True)) as store, store.db.snapshot():
        run = StoredRun(store)
        has_steps = (wanted.first, wanted.last) != (Selection().first, Selection().last)
        if has_steps and not any(wanted.has_step(totals.step) for totals in run.totals):
            span = wanted.first if wanted.first == wanted.last else f"{wanted.first}-{wanted.last}"
            raise SettingsError(f"--steps is {span}, and the run has no such step")
        return page(run, survey(run), wanted)


def page(run: Recording, result: Survey, wanted: Selection = Selection()) -> str:  # noqa: B008 - it is immutable
    store = run.store if isinstance(run, StoredRun) else None
    history, phases = store and changes(store), store and cotraining(store.db.folder, store)
    watched, means = [course.behaviour for course in result.courses], curves(run)
    cited = [example.place for problem in result.problems for example in problem.examples]
    cited += [result.changes.early.place, result.changes.late.place] if result.changes else []
    shown, is_all = sampled_groups(run, watched, wanted, [*cited, *(history["linked"] if history else [])])
    behaviours = [
        {"name": course.name, "points": course.points(), "telltales": course.behaviour.telltales}
        for course in result.courses
    ]
    charted = {"curves": means, "behaviours": behaviours, "marks": history["marks"] if history else [], "groups": shown}
    charted["writer"] = phases and {name: phases[name] for name in ("series", "marks")}
    charted["images"] = images_for(run, shown)
    charted["unscored"] = run.unscored
    templates = Environment(loader=PackageLoader(__package__, "assets"), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"cause": cause_of, "criterion": criterion_line, "replay": replay_line, "effect": effect_line}
    templates.filters |= {"clipped": clipped, "counted": "{:,}".format, "readable": readable}
    return templates.get_template("page.html").render(
        run=run,
        newest=store and store.groups.newest(),
        curves=means,
        result=result,
        advice=advice,
        behaviours=behaviours,
        history=history,
        phases=phases,
        shown=sum(len(group["rollouts"]) for group in shown if "isOnlyLinked" not in group),
        is_all=is_all,
        wanted=None if wanted == Selection() else wanted,
        data=as_script(charted),
        asset=lambda name: files(__package__).joinpath("assets", name).read_text("utf-8"),
    )
