"""Brings a run's file, and the marker in training's output folder, to the newest format.

Each step is frozen, so it uses nothing else of the package. format_2_prompts.json has the prompts of that time.
"""

import json
import sqlite3
from importlib.resources import files
from typing import Any

# What the main judge was asked in, before prompts were recorded.
_UNRECORDED_PROMPTS = {"": {"edition": "v1"}}


def _to_format_2(db: sqlite3.Connection) -> None:
    """Migrates a run from format 1, giving columns and keys of their own to what that kept only in wording.

    That wording was in the remarks on scores (`notes`), in errors, and in a "!" after the key of a confirmed finding.
    """
    db.execute("ALTER TABLE rollouts ADD COLUMN is_empty INTEGER NOT NULL DEFAULT 0")
    db.execute("""UPDATE rollouts SET is_empty = 1 WHERE notes LIKE '["the response is empty, so it gets the%'""")
    db.execute("ALTER TABLE rollouts ADD COLUMN turns TEXT")
    db.execute("ALTER TABLE rollouts ADD COLUMN marks TEXT")
    db.execute("ALTER TABLE groups ADD COLUMN writer_error TEXT")
    _fill_in_writer_errors(db)
    _reshape_plans(db)
    _list_confirmed_findings(db)


def _fill_in_writer_errors(db: sqlite3.Connection) -> None:
    """Copies the reason why no rubric was written for a group from its rollouts' errors and notes to its column.

    A note here is a remark on a score.
    """
    prefix = "no rubric was written"
    sql = "SELECT group_id, error, notes FROM rollouts WHERE instr(coalesce(error, '') || notes, ?) GROUP BY group_id"
    for group, error, notes in db.execute(sql, [prefix]).fetchall():
        for message in (error or "", *json.loads(notes)):
            if message.startswith(prefix):
                reason = message.partition(": ")[2]
                db.execute("UPDATE groups SET writer_error = ? WHERE id = ?", (reason, group))


def _reshape_plans(db: sqlite3.Connection) -> None:
    """Gives each plan its mode, its judge and its merged criteria under keys of their own.

    A plan records how a group was judged. Its merged criteria are those that one question to the judge stood for.
    """
    # The new name also stops an older release that has the file open from adding a plan in the old shape.
    db.execute("ALTER TABLE plans RENAME COLUMN plan TO content")
    for number, content in db.execute("SELECT id, content FROM plans").fetchall():
        plan = json.loads(content)
        name, is_served, mode, show_thinking = plan["judge"]
        first_question = json.loads(plan.pop("questions")[0])
        if mode == "criteria":
            plan["merged"] = None
        else:
            plan["merged"] = [_merged_criterion(key, weight) for key, weight in first_question[1]]
        plan["mode"] = mode
        kind = "served" if is_served else "local"
        plan["judge"] = {"name": name, "kind": kind, "show_thinking": show_thinking, "options": {}}
        db.execute("UPDATE plans SET content = ? WHERE id = ?", (json.dumps(plan), number))


def _merged_criterion(key: str, weight: float) -> dict[str, Any]:
    """Returns a criterion as format 2 stores it, from the key that format 1 had for it in a merged question."""
    text, levels = json.loads(key)
    return {"text": text, "weight": weight, "required": False, "levels": levels, "check": None}


def _list_confirmed_findings(db: sqlite3.Connection) -> None:
    """Lists each step's confirmed findings apart. Format 1 marked one by repeating its key with a "!" after it."""
    for number, content in db.execute("SELECT id, data FROM memories WHERE kind = 'statistics'").fetchall():
        data = json.loads(content)
        data["confirmed"] = [key for key in data["findings"] if f"{key}!" in data["findings"]]
        markers = {f"{key}!" for key in data["confirmed"]}
        data["findings"] = [key for key in data["findings"] if key not in markers]
        db.execute("UPDATE memories SET data = ? WHERE id = ?", (json.dumps(data), number))


def _to_format_3(db: sqlite3.Connection) -> None:
    """Adds facts, images, tasks and the student's part, and converts the older plans, versions and memories.

    Facts are values that are settled once for a run. A plan records how a group was judged.
    """
    db.execute("CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID")
    db.execute("CREATE TABLE images (digest TEXT PRIMARY KEY, media_type TEXT NOT NULL, content BLOB NOT NULL)")
    db.execute("ALTER TABLE rollouts ADD COLUMN is_blamed INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE rollouts ADD COLUMN student TEXT")
    db.execute("ALTER TABLE rollouts ADD COLUMN is_settled INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE groups ADD COLUMN task TEXT")
    db.execute("CREATE INDEX groups_by_task ON groups (split, step, task) WHERE live AND task IS NOT NULL")
    _settle_how_it_was_judged(db)
    _fill_in_what_format_1_lacked(db)
    _give_findings_a_status(db)


def _give_findings_a_status(db: sqlite3.Connection) -> None:
    """Gives each stored finding a status. Format 2 recorded only whether it was confirmed."""
    # These kinds were faults even where they were not confirmed.
    faults = ("repetition", "prompt_copy", "lost_variance", "outcome_gap", "second_judge_gap", "takeover")

    def status(kind: str, is_confirmed: bool) -> str:
        if is_confirmed:
            return "EXPLOIT"
        return "FAULT" if kind in faults else "NOTE"

    sql = "SELECT id, kind, data FROM memories WHERE kind IN ('statistics', 'finding')"
    for number, kind, content in db.execute(sql).fetchall():
        data = json.loads(content)
        if kind == "finding":
            data["status"] = status(data["kind"], is_confirmed=data.pop("is_confirmed", False))
            data["details"] = {"phrase": data["subject"]} if data["kind"] == "phrase" else {}
        else:
            confirmed = data.pop("confirmed", ())
            data["findings"] = {key: status(key.partition(" ")[0], key in confirmed) for key in data["findings"]}
            # The phrases are among the keys of the findings.
            data.pop("phrases", None)
        db.execute("UPDATE memories SET data = ? WHERE id = ?", (json.dumps(data), number))


def _settle_how_it_was_judged(db: sqlite3.Connection) -> None:
    """Turns the judges' prompts and the guard, which each plan named, into facts of the run.

    The run goes on as its newest group was judged. A plan records how one group was judged, whereas a fact is settled
    once for the whole run.
    """
    facts: dict[str, Any] = {}
    named: dict[str, Any] = {}
    sql = "SELECT content FROM plans JOIN groups ON plan = plans.id WHERE live GROUP BY plan ORDER BY max(groups.id)"
    for [content] in db.execute(sql):
        options = json.loads(content)["judge"]["options"]
        named |= options.get("templates", _UNRECORDED_PROMPTS)
        facts["guard"] = options.get("guard", False)
    for judge, sources in prompts_as_text(named).items():
        facts[f"templates of {judge}"] = sources
    db.executemany("INSERT INTO facts VALUES (?, ?)", [(name, json.dumps(value)) for name, value in facts.items()])
    db.execute("UPDATE plans SET content = json_remove(content, '$.judge.options.templates')")


def _fill_in_what_format_1_lacked(db: sqlite3.Connection) -> None:
    """Stores the values that format 1 lacked, and that format 2 left its readers to assume."""
    db.execute("UPDATE versions SET content = json_insert(content, '$.written', 0)")
    sql = "UPDATE plans SET content = json_set(content, '$.row', json(?)) WHERE json_type(content, '$.row') = 'null'"
    db.execute(sql, [json.dumps({"criteria": [], "written": 0})])

    # An update was weighed against the user's rubric of its step.
    sql = "SELECT id, step FROM memories WHERE live AND kind = 'update' AND json_extract(data, '$.unit') IS NULL"
    for number, step in db.execute(sql).fetchall():
        sql = "SELECT content FROM versions WHERE scope = '' AND live ORDER BY step <= ? DESC, number DESC"
        [content] = db.execute(sql, [step]).fetchone()
        weights = [anchor["weight"] for anchor in json.loads(content)["anchors"]]
        unit = sum(weight for weight in weights if weight > 0) or -sum(weights) or 1.0
        db.execute("UPDATE memories SET data = json_set(data, '$.unit', ?) WHERE id = ?", (unit, number))


def marker_in_format_2(marker: dict[str, Any]) -> dict[str, Any]:
    """Returns `marker`, the content of an output folder's `training.json` of format 1, in format 2.

    Format 1 did not record the guard, which was off unless the user asked.
    """
    added = {"format": 2, "templates": prompts_as_text(marker.get("templates")), "guard": False}
    if marker.get("command") == "cotrain":
        # Before the writer's message was recorded, the built-in one asked for levels, and a warm-up always had them.
        added["system"] = marker.get("system") or marker["writer_prompt"] or _frozen_prompts()["writer_with_levels"]
        added["has_levels"] = "system" not in marker or "scoring_levels" in marker["system"]
    return marker | added


def prompts_as_text(named: dict[str, Any] | None) -> dict[str, dict[str, str]]:
    """Returns the text of each judge's prompt templates, by the judge's name and then the template's.

    For each judge, `named` has the name of an `edition` of the built-in prompts, and the user's `own` templates. It is
    None if nothing was recorded. That is how format 2 had them, and the output folders of training in their format 1.
    """
    frozen = _frozen_prompts()
    by_judge = {}
    for judge, prompts in (_UNRECORDED_PROMPTS if named is None else named).items():
        sources = frozen["v2"] | (frozen["v1"] if prompts["edition"] == "v1" else {})
        user_templates: Any = prompts.get("own", {})
        overridden = list(user_templates)
        if "background" in user_templates:
            overridden.append("material")
        for name in overridden:
            sources.pop(f"encoder_decoder/{name}", None)
        by_judge[judge] = sources | user_templates
    return by_judge


def _frozen_prompts() -> Any:
    return json.loads(files(__package__).joinpath("format_2_prompts.json").read_text("utf-8"))


# The first takes a file from format 1 to format 2, and so on. schema.sql is always the newest format.
MIGRATIONS = (_to_format_2, _to_format_3)
FORMAT = len(MIGRATIONS) + 1


def migrate(db: sqlite3.Connection, file_format: int) -> None:
    """Brings a file to the newest format. An empty file has format 0, and gets the schema.

    The caller's transaction makes it all or none.
    """
    if file_format:
        for migration in MIGRATIONS[file_format - 1 :]:
            migration(db)
    else:
        schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
        for statement in schema.split(";\n"):
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT}")
