"""`rubricate score --dry-run`: the groups go through the real pipeline, whose judges count and never ask."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from rubricate.cli.terminal import progress
from rubricate.core import InputError, SettingsError, quoted
from rubricate.inputs.rollouts import RolloutFile
from rubricate.inputs.values import as_number
from rubricate.models.usage import DryRun
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.scoring.settings import Settings

_MILLION = 1_000_000


def prices_in(flag: str | None) -> tuple[float, float] | None:
    """Returns the prices of a million tokens read and written."""
    if flag is None:
        return None
    try:
        prices = [as_number(each.strip().lstrip("$")) for each in flag.split(",")]
    except InputError:
        prices = []
    # "0,15" is more likely a decimal comma than a judge that reads for free.
    if not 1 <= len(prices) <= 2 or min(prices) < 0 or flag.startswith("0,"):
        raise SettingsError(f"--price is {quoted(flag)}: expected the price of a million tokens, as 0.15 or 0.15,0.60")
    return prices[0], prices[-1]


def cost_lines(settings: Settings, rollouts: RolloutFile, prices: tuple[float, float] | None) -> Iterator[str]:
    if settings.writing:
        raise SettingsError("--dry-run cannot know what --writer would write; run `rubricate write` first")
    pipeline, groups = Pipeline(replace(settings, run=None)), 0
    budget, usage = pipeline.grader.budget, pipeline.usage
    budget.dry_run, budget.limit = (dry := DryRun()), None
    with closing(pipeline), progress(rollouts.rollout_count, usage, "Counting") as advance:
        for placed, _ in pipeline.stream(rollouts, lambda placed: Request(placed.group)):
            groups += 1
            advance(len(placed.positions))
    read, written = usage.tokens - dry.written, f"{'at most ' * dry.has_forms}{dry.written:,}"
    yield f"{rollouts.rollout_count:,} rollouts in {groups:,} groups. Nothing was asked or written."
    yield f"{usage.judged:,} requests; {usage.reused:,} more verdicts are repeats, or in the cache."
    yield f"{usage.tokens:,} tokens: {read:,} read, and {written} written."
    if prices:
        cost = (read * prices[0] + dry.written * prices[1]) / _MILLION
        yield f"Cost: {cost:,.2f}" if cost >= 1 else f"Cost: {cost:.6f}"
    yield from dry.remarks
    if settings.run:
        yield "Criteria that the run has learned are not counted."
