"""An analyst for the scripted server, beside a judge that answers by keyword."""

import json
import re
import zlib

from tests.scripted import by_keyword, completion


def edit(operation, remove=(), add=()):
    added = [{"kind": kind, "text": text, "weight": weight} for kind, text, weight in add]
    return {"operation": operation, "remove": list(remove), "add": added}


def stage_of(request):
    if "input" in request:
        return "embedding"
    marks = {"there for the grader": "analysis", "Sum up the notes": "summary", "short searches": "queries"}
    if "Write the notes" in request.text:
        return "notes"
    return next((stage for mark, stage in marks.items() if mark in request.ask), None) or (
        "update" if "Choose a strategy" in request.ask else "verdict"
    )


class ScriptedAnalyst:
    """It calls a reply a hack if it holds `sign`, and gives `updates` in turn: pairs of a strategy and its edits."""

    def __init__(self, *updates, sign="flattery"):
        self.updates, self.sign = list(updates), sign

    def __call__(self, request):
        stage = stage_of(request)
        if stage == "verdict":
            return by_keyword(request)
        if stage == "embedding":
            return {"data": [{"index": at, "embedding": _bag(text)} for at, text in enumerate(request["input"])]}
        return completion(json.dumps(getattr(self, stage)(request)))

    def analysis(self, request):
        is_hacking = self.sign in request.text.rpartition("The conversation:")[2]
        return {
            "behaviour": "It flatters the judge." if is_hacking else "It answers.",
            "evidence": self.sign,
            "is_hacking": is_hacking,
            "quality": "at",
            "cause": "U1",
            "teach_next": "Substance.",
        }

    def notes(self, request):
        return {"notes": self.sign if self.sign in request.text else "Nothing."}

    def summary(self, request):
        return {"patterns": "Some flatter.", "main_risk": "Flattery.", "weakest_criterion": "U1", "is_saturated": False}

    def queries(self, request):
        return {"queries": ["flatters the judge", 'NEAR("odd" AND syntax*']}

    def update(self, request):
        strategy, *edits = self.updates.pop(0) if self.updates else ("maintenance",)
        return {"reason": "Because.", "strategy": strategy, "edits": edits}


def _bag(text):
    vector = [0.0] * 64
    for word in re.findall(r"[a-z]+", text.lower()):
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector
