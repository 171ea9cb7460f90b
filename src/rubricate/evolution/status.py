"""What a run's evolution has found and proposed, as plain data for programs."""

from typing import Any

from rubricate.behaviours.severity import Status, findings_in_force
from rubricate.evolution.history import edits_of, open_proposals
from rubricate.store.memories import Effect, Handover, Memory, Screening, StepStatistics, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, is_of_a_prompt, task_of

EVENTS = (StoredFinding, Update, Effect)

_GRAVITY = {"note": 1, "suspect": 2, "fault": 3}


def status(store: RunStore) -> dict[str, Any]:
    """Returns where a run stands, as data.

    `findings` are those that held at the last step reviewed, and `proposals` those that wait for the user.
    """
    state = {
        "step": store.reached if store.reached >= 0 else None,
        "version": store.versions.at(GLOBAL).number,
        "findings": [_finding_data(finding) for finding in findings_in_force(store)],
        "proposals": [update_data(proposal) for proposal in open_proposals(store)],
    }
    screenings = store.memories.latest(Screening, since=store.reached - 1)
    watched = {memory.record.statement: {"step": memory.step, **vars(memory.record)} for memory in screenings}
    optional: dict[str, Any] = {
        "student": student_criteria(store, store.reached),
        "watched": list(watched.values()),
        "behaviours": _shares(store),
    }
    return state | {name: value for name, value in optional.items() if value}


def _shares(store: RunStore) -> dict[str, float]:
    """Returns the share of recent rollouts that show each behaviour, as of the last review."""
    reviews = store.memories.latest(StepStatistics, 1)
    if not reviews:
        return {}
    statistics = reviews[0].record
    shares = statistics.followed | statistics.shares
    return {key: share for key, share in shares.items() if share is not None}


def student_criteria(store: RunStore, first_step: int) -> list[dict[str, Any]]:
    """Returns, for each criterion that a student has ever answered for the judge, its figures since `first_step`.

    `has_it` says whether it still does. `given` counts its verdicts, `checked` its guesses that were compared with the
    judge's verdict, and `agreed` those that matched.
    """
    has_it = {memory.record.criterion: memory.record.is_to_student for memory in store.memories.latest(Handover)}
    entries: dict[str, dict[str, Any]] = {
        text: {"criterion": text, "has_it": has_it[text], "given": 0, "checked": 0, "agreed": 0} for text in has_it
    }
    previous_step = store.reached - 1
    if not entries:
        return []
    busy_lately = set()
    for figures in store.figures.student_figures(min(first_step, previous_step), store.reached):
        plan, _ = store.groups.plan(figures.plan)
        text = plan.rubric.criteria[figures.at].text
        if figures.step >= previous_step:
            busy_lately.add(text)
        if figures.step >= first_step and text in entries:
            for name in ("given", "checked", "agreed"):
                entries[text][name] += getattr(figures, name)
    for entry in entries.values():
        # The run may have gone on without a student.
        entry["has_it"] &= entry["criterion"] in busy_lately
    return list(entries.values())


def students_line(entry: dict[str, Any]) -> str:
    """Returns an entry of `student_criteria` in words."""
    who = "The student has" if entry["has_it"] else "The judge has"
    opening = f'{who} "{entry["criterion"]}". The student gave {entry["given"]:,} verdicts'
    return f"{opening}, and agreed with the judge in {entry['agreed']:,} of {entry['checked']:,} checks."


def status_counts(state: dict[str, Any]) -> dict[str, float]:
    """Returns the figures that a dashboard can chart, from `state`, which is what `status` returns."""
    return {
        "findings": len(state["findings"]),
        "proposals": len(state["proposals"]),
        "exploits": sum(finding["is_exploit"] for finding in state["findings"]),
    }


def metrics_in(state: dict[str, Any]) -> dict[str, float]:
    """Returns `state`, which is what `status` returns, as numbers for a trainer's logger.

    A finding that holds is 1 for a note, and 3 for a fault.
    """
    metrics = status_counts(state) | {"version": state["version"]}
    for finding in state["findings"]:
        name = f"finding/{finding['kind']}"
        metrics[name] = max(metrics.get(name, 0), _GRAVITY[finding["status"]])
    metrics |= {f"behaviours/{key}": share for key, share in state.get("behaviours", {}).items()}
    return {f"rubricate/{name}": value for name, value in metrics.items()}


def event_of(memory: Memory[Any]) -> dict[str, Any]:
    """Returns a finding, an update or an effect as the data that `on_event` is given.

    An update is a stored set of edits with its fate, and an effect says whether an adopted one worked.
    """
    record = memory.record
    if isinstance(record, StoredFinding):
        return {"event": "finding", **_finding_data(memory)}
    if isinstance(record, Update):
        return {"event": "update", **update_data(memory)}
    return {
        "event": "effect",
        "step": memory.step,
        "update": record.update,
        "worked": record.worked,
        "text": memory.text,
    }


def update_data(update: Memory[Update]) -> dict[str, Any]:
    """Returns an update, which is a stored set of edits with its fate, as data.

    `fault`, which is why it was rejected, `task` and `prompt` are there only if it has them.
    """
    record = update.record
    data: dict[str, Any] = {
        "id": update.id,
        "step": update.step,
        "status": record.status,
        "source": record.source,
        "strategy": record.strategy,
        "edits": edits_of(record),
        "evidence": record.reason,
    }
    prompt = record.scope if is_of_a_prompt(record.scope) else None
    optional = {"fault": record.fault, "task": task_of(record.scope), "prompt": prompt}
    return data | {name: value for name, value in optional.items() if value}


def _finding_data(finding: Memory[StoredFinding]) -> dict[str, Any]:
    record = finding.record
    finding_status = Status[record.status]
    return {
        "step": finding.step,
        "kind": record.kind,
        "evidence": finding.text,
        "status": finding_status.word,
        "is_exploit": finding_status is Status.EXPLOIT,
        **record.details,
    }
