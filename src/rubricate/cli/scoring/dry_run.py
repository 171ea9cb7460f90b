"""`--dry-run`: the groups go through the real pipeline, whose judges count and never ask."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from rubricate.cli.terminal import progress
from rubricate.core import InputError, SettingsError, quoted
from rubricate.inputs.rows.rollout_file import RolloutFile
from rubricate.inputs.values import as_number
from rubricate.models.usage import Bill, DryRun
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.scoring.settings import Settings

_MILLION = 1_000_000


def prices_in(flag: str | None, is_dry: bool) -> tuple[float, float] | None:
    """Returns the prices of a million tokens read and written."""
    if flag is None:
        return None
    if not is_dry:
        raise SettingsError("--price needs --dry-run")
    try:
        prices = [as_number(each.strip().lstrip("$")) for each in flag.split(",")]
    except InputError:
        prices = []
    # "0,15" is more likely a decimal comma than a judge that reads for free.
    if not 1 <= len(prices) <= 2 or min(prices) < 0 or flag.startswith("0,"):
        raise SettingsError(f"--price is {quoted(flag)}: expected the price of a million tokens, as 0.15 or 0.15,0.60")
    return prices[0], prices[-1]


def dry_pipeline(settings: Settings) -> Pipeline:
    if settings.writing:
        raise SettingsError("--dry-run cannot know what --writer would write; run `rubricate write` first")
    pipeline = Pipeline(replace(settings, run=None, student=False))
    pipeline.grader.budget.dry_run, pipeline.grader.budget.limit = DryRun(), None
    return pipeline


def cost_of_scoring(settings: Settings, rollouts: RolloutFile, prices: tuple[float, float] | None) -> Iterator[str]:
    pipeline, groups = dry_pipeline(settings), 0
    with closing(pipeline), progress(rollouts.rollout_count, pipeline.usage, "Counting") as advance:
        for placed, _ in pipeline.stream(rollouts, lambda placed: Request(placed.group)):
            groups += 1
            advance(len(placed.positions))
    yield f"{rollouts.rollout_count:,} rollouts in {groups:,} groups. Nothing was asked or written."
    yield from cost_lines(pipeline, prices)
    if settings.run:
        yield "Criteria that the run has learned are not counted."
    if settings.student:
        yield "What a student would save is not counted."


def cost_lines(pipeline: Pipeline, prices: tuple[float, float] | None) -> Iterator[str]:
    """Takes a dry pipeline that has done its work."""
    usage, dry = pipeline.usage, pipeline.grader.budget.dry_run
    assert dry
    bill = Bill(usage.judged, usage.tokens - dry.written, dry.written).plus(dry.known_writing)
    bound = "at most " if dry.has_forms else "about " if any(dry.known_writing) else ""
    yield f"{bill.requests:,} requests; {usage.reused:,} more verdicts are repeats, or in the cache."
    yield f"{bill.read + bill.written:,} tokens: {bill.read:,} read, and {bound}{bill.written:,} written."
    if prices:
        yield f"Cost: {_cost(bill, prices)}"
    if any(dry.possible_writing):
        bill = bill.plus(dry.possible_writing)
        said = f"If the server has no logprobs, it is asked {bill.requests:,} times, reads {bill.read:,} and writes"
        yield f"{said} about {bill.written:,}" + (f", for {_cost(bill, prices)}." if prices else ".")
    yield from dry.remarks


def _cost(bill: Bill, prices: tuple[float, float]) -> str:
    cost = (bill.read * prices[0] + bill.written * prices[1]) / _MILLION
    return f"{cost:,.2f}" if cost >= 1 else f"{cost:.6f}"
