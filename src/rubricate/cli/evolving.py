"""The options of evolution, which `evolve` and `serve` share."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from rubricate.cli.options import option
from rubricate.evolution.settings import Evolution

Analyst = Annotated[str | None, option("Evolution", "MODEL", "A model that reads rollouts and proposes edits.")]
AnalystUrl = Annotated[str | None, option("Evolution", "URL", "Its server, if not the judge's.")]
AnalystEvery = Annotated[int | None, option("Evolution", "N", "Steps between its studies. Default: 5.")]
AnalystSample = Annotated[str | None, option("Evolution", "N|all", "Rollouts that it reads. Default: 8.")]
AnalystTokenBudget = Annotated[int | None, option("Evolution", "N", "Stop it at this many tokens.")]
SecondJudge = Annotated[str | None, option("Evolution", "MODEL", "A judge that checks a small sample.")]
SecondJudgeUrl = Annotated[str | None, option("Evolution", "URL", "Its server, if not the judge's.")]
SecondJudgeSample = Annotated[int | None, option("Evolution", "N", "Rollouts a step. Default: 8.")]
Embedder = Annotated[str | None, option("Evolution", "MODEL|none", "What the analyst's searches use.")]
EmbedderUrl = Annotated[str | None, option("Evolution", "URL", "Its server, if not the judge's.")]
StaticMemory = Annotated[int | None, option("Evolution", "N", "Latest summaries recalled. Default: 4.")]
DynamicMemory = Annotated[int | None, option("Evolution", "N", "Search results recalled. Default: 10.")]
Scope = Annotated[str | None, option("Evolution", "global|prompt", "Whose rubric is edited.")]
MaxCriteria = Annotated[int | None, option("Evolution", "N", "The most learned criteria. Default: 8.")]
GroupsPerStep = Annotated[int, option("Evolution", "N", "For groups that have no step.")]
ProposeOnly = Annotated[bool, Option("--propose-only", help="Try edits, and adopt none.", rich_help_panel="Evolution")]


def settings_in(given: Mapping[str, Any], synchronous: bool) -> Evolution:
    chosen = {name: value for name, value in given.items() if name in Evolution.model_fields and value is not None}
    # That one is for a request.
    del chosen["timeout"]
    if str(chosen.get("analyst_sample")).isdecimal():
        chosen["analyst_sample"] = int(chosen["analyst_sample"])
    if chosen.get("embedder") == "none":
        chosen["embedder"] = False
    return Evolution(**chosen, synchronous=synchronous)
