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
    """Returns the prices of a million tokens read and written, from `--price`. One number serves for both.

    `flag` is that option's value, if it was given, and `is_dry` says whether `--dry-run` was.
    """
    if flag is None:
        return None
    if not is_dry:
        raise SettingsError("--price needs --dry-run")
    try:
        prices = [as_number(part.strip().lstrip("$")) for part in flag.split(",")]
    except InputError:
        prices = []
    # "0,15" is more likely a decimal comma than a judge that reads for free.
    if not 1 <= len(prices) <= 2 or min(prices) < 0 or flag.startswith("0,"):
        raise SettingsError(f"--price is {quoted(flag)}: expected the price of a million tokens, as 0.15 or 0.15,0.60")
    return prices[0], prices[-1]


def dry_pipeline(settings: Settings) -> Pipeline:
    """Returns a pipeline whose judges only count what they would use. It has no run, student or token budget."""
    if settings.writing:
        raise SettingsError("--dry-run cannot know what --writer would write; run `rubricate write` first")
    pipeline = Pipeline(replace(settings, run=None, student=False))
    pipeline.grader.budget.dry_run = DryRun()
    pipeline.grader.budget.limit = None
    return pipeline


def cost_of_scoring(settings: Settings, rollouts: RolloutFile, prices: tuple[float, float] | None) -> Iterator[str]:
    """Takes the rollouts through a dry pipeline, and yields lines that say what scoring them would use.

    A dry pipeline's judges count tokens and ask nothing. `prices` are those of a million tokens read and written.
    """
    pipeline = dry_pipeline(settings)
    group_count = 0
    with closing(pipeline), progress(rollouts.rollout_count, pipeline.usage, doing="Counting") as advance:
        for placed, _ in pipeline.stream(rollouts, lambda placed: Request(placed.group)):
            group_count += 1
            advance(len(placed.positions))
    yield f"{rollouts.rollout_count:,} rollouts in {group_count:,} groups. Nothing was asked or written."
    yield from cost_lines(pipeline, prices)
    if settings.run:
        yield "Criteria that the run has learned are not counted."
    if settings.student:
        yield "What a student would save is not counted."


def cost_lines(pipeline: Pipeline, prices: tuple[float, float] | None) -> Iterator[str]:
    """Yields the requests and tokens that a dry pipeline counted in its work, and their cost if there are prices.

    A dry pipeline's judges count tokens and ask nothing. `prices` are those of a million tokens read and written. Where
    a model fills in a form, which is an answer in JSON, only the most that it could write is known.
    """
    usage = pipeline.usage
    dry_run = pipeline.grader.budget.dry_run
    assert dry_run
    bill = Bill(requests=usage.judged, read=usage.tokens - dry_run.written, written=dry_run.written)
    bill = bill.plus(dry_run.known_writing)
    if dry_run.has_forms:
        qualifier = "at most "
    elif any(dry_run.known_writing):
        qualifier = "about "
    else:
        qualifier = ""
    yield f"{bill.requests:,} requests; {usage.reused:,} more verdicts are repeats, or in the cache."
    yield f"{bill.read + bill.written:,} tokens: {bill.read:,} read, and {qualifier}{bill.written:,} written."
    if prices:
        yield f"Cost: {_cost(bill, prices)}"
    if any(dry_run.possible_writing):
        bill = bill.plus(dry_run.possible_writing)
        sentence = (
            f"If the server has no logprobs, it is asked {bill.requests:,} times, "
            f"reads {bill.read:,} and writes about {bill.written:,}"
        )
        if prices:
            sentence += f", for {_cost(bill, prices)}"
        yield f"{sentence}."
    yield from dry_run.remarks


def _cost(bill: Bill, prices: tuple[float, float]) -> str:
    """Returns what the bill comes to, as text. A cost under 1 gets six decimals."""
    read_price, written_price = prices
    cost = (bill.read * read_price + bill.written * written_price) / _MILLION
    return f"{cost:,.2f}" if cost >= 1 else f"{cost:.6f}"
