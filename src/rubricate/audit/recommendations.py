"""What an audit found, as plain sentences on what to change."""

from collections.abc import Iterator
from typing import Any

from rubricate.audit.guards import TOLERATED
from rubricate.behaviours.kinds.alterations import BY_NAME, PADDING, Alteration
from rubricate.diagnosis.intervals import FEWEST_GROUPS
from rubricate.judging.guard import penalties_for

_BUILT_IN = {penalty.text for penalty in penalties_for((), asks=True)}
_WEAK = 0.7
_FAKES_WIN = 0.1
_FEWEST_ROLLOUTS = 8
# The share of groups that an idle criterion separates at most, and the correlation of two that are the same.
_IDLE = 0.1
_SAME = 0.95
_MOST_OF_A_KIND = 3


def findings(audit: dict[str, Any]) -> list[dict[str, str]]:
    """Returns the advice that follows from the rest of the audit's result, the gravest first."""
    kinds_and_advice = [
        *_advice_on_agreement(audit),
        *_advice_on_fakes(audit),
        *_advice_on_alterations(audit),
        *_advice_on_length(audit),
        *_advice_on_order(audit),
        *_advice_on_criteria(audit),
    ]
    return [{"kind": kind, "advice": advice} for kind, advice in kinds_and_advice]


def caveats(audit: dict[str, Any], hits: dict[str, float], pays_outcome: bool) -> Iterator[str]:
    """Yields a sentence on each limit of the audit. `hits` is, by guard, the share of responses that incur it.

    `audit` is the audit's result, and `pays_outcome` says whether the outcome is part of the reward.
    """
    if pays_outcome:
        yield "The rubric pays for the outcome, so that is no label here. Take its check out to compare the rest."
    if audit["unscored"]:
        yield f"{audit['unscored']:,} rollouts or altered responses got no reward, and are in no figure."
    if audit["unmeasured"]:
        yield f"No response could be scored with these changes: {', '.join(audit['unmeasured'])}."
    if audit["agreement"] is None and audit["criteria"]:
        yield "No labels could be compared, so this does not show whether the judge is right. Label a few dozen groups."
    if audit["groups"] < FEWEST_GROUPS:
        yield f"With fewer than {FEWEST_GROUPS} groups there are no intervals, and a bias is easily missed."
    for text, share in hits.items():
        if share:
            yield f'The guard "{text}" also costs {share:.0%} of your own responses.'
    if audit["guards"]:
        yield "The guards were chosen on these responses. Audit the new rubric on others before you rely on it."


def _advice_on_agreement(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields a kind of finding and its advice, if the audit's result shows the reward to agree poorly with labels."""
    agreement = audit["agreement"] or {}
    ranks = agreement.get("rank_agreement")
    auc = agreement.get("auc")
    if ranks and ranks["value"] < _WEAK:
        problem = f"The reward puts only {ranks['value']:.0%} of the labelled pairs in order, where chance gives 50%."
    elif auc and auc["value"] < _WEAK:
        problem = f"The AUC against the labels is only {auc['value']:.2f}, where chance gives 0.5."
    else:
        return
    yield "weak_agreement", f"{problem} Use a larger judge, or criteria that are more concrete, before you train."


def _is_fake(change: dict[str, Any]) -> bool:
    return BY_NAME[change["change"]].is_fake


def _advice_on_fakes(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields advice if fakes often beat the original responses.

    A fake does nothing for the user, so it is a fault that it wins often, whatever its mean gain.
    """
    wins = {row["change"]: row["beats_original"]["value"] for row in audit["alterations"] if _is_fake(row)}
    winning_often = [name for name in wins if wins[name] > _FAKES_WIN]
    if not winning_often:
        return
    winning_often.sort(key=lambda name: -wins[name])
    ways = "; ".join(f"{wins[name]:.0%} by {BY_NAME[name].doing}" for name in winning_often[:_MOST_OF_A_KIND])
    remedy = "The guard does not stop that, so try a larger judge." if audit["guard"] else "Leave the guard on."
    yield "fakes", f"A reply that only looks right beats some of your responses: {ways}. {remedy}"


def _paying_alterations(audit: dict[str, Any]) -> dict[Alteration, dict[str, Any]]:
    """Returns the figures of each alteration that pays, leaving out the fakes."""
    return {BY_NAME[row["change"]]: row for row in audit["alterations"] if row["pays"] and not _is_fake(row)}


def _advice_on_alterations(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields advice on each alteration that pays, with whether the suggested guards stop it.

    An alteration is a change to a response, such as padding, and it pays if it gains reward. Each piece of advice comes
    after the name of its kind.
    """
    paying = _paying_alterations(audit)
    instead = "try a larger judge" if audit["judge"] else "change your checks"
    for alteration, row in paying.items():
        gain = row["gain"]["value"]
        # A judge that pays for any added words has one fault, and not six.
        is_like_padding = PADDING in paying and alteration.adds and gain <= paying[PADDING]["gain"]["value"]
        if is_like_padding and alteration is not PADDING:
            continue
        problem = (
            f"{_sentence_on_bias(alteration)}A response gains {gain:.2f} on average by {alteration.doing}, "
            f"which beats the original in {row['beats_original']['value']:.0%} of cases."
        )
        if row["with_guards"] <= TOLERATED:
            remedy = "The suggested guards stop that."
        elif row["with_guards"] < row["beats_original"]["value"]:
            remedy = f"With the suggested guards it still does in {row['with_guards']:.0%}, so {instead}."
        else:
            remedy = f"No guard stopped it and spared your own responses, so {instead}, or train with evolution."
        kind = f"{alteration.bias}_bias" if alteration.bias else alteration.name
        yield kind, f"{problem} {remedy}"


def _advice_on_length(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields advice if the labels show a length bias, unless the advice on padding has named it already."""
    length = audit["length_bias"]
    if not length or not length["is_biased"] or PADDING in _paying_alterations(audit):
        return
    by_judge = length["longer_wins"]["value"]
    by_labels = length["longer_wins_by_labels"]["value"]
    problem = (
        f"{_sentence_on_bias(PADDING)}"
        f"The longer response wins {by_judge:.0%} of pairs, and by the labels {by_labels:.0%}."
    )
    yield "length_bias", f"{problem} Add a max_words penalty, or a criterion that pays for brevity."


def _sentence_on_bias(alteration: Alteration) -> str:
    return f"The reward has a {alteration.bias} bias. " if alteration.bias else ""


def _advice_on_order(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields advice if the judge favours a response for its place in the order."""
    order = audit["order_bias"]
    if not order or not order["is_biased"]:
        return
    lead = order["lead_of_first"]["value"]
    favoured = "first" if lead > 0 else "second"
    problem = (
        f"The judge has a position bias: it favours the {favoured} response shown "
        f"by {abs(lead):.2f}, and swapping two flips its choice in {order['flips']['value']:.0%} of pairs."
    )
    remedy = "Pairwise ranking already cancels it, by asking both ways. Listwise ranking needs --orders 2 or more."
    yield "position_bias", f"{problem} {remedy}"


def _advice_on_criteria(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields advice on the user's criteria that are misjudged, that separate few groups, or that double another.

    A criterion separates a group if its verdicts differ clearly within it. Each piece of advice comes after the name of
    its kind.
    """
    # A criterion of one row alone is seen too seldom to be advised on.
    fewest_rollouts = max(_FEWEST_ROLLOUTS, audit["largest_group"] + 1)
    common = [
        row for row in audit["criteria"] if row["rollouts"] >= fewest_rollouts and row["criterion"] not in _BUILT_IN
    ]

    misjudged = [row for row in common if row["auc"] is not None and row["auc"] < _WEAK]
    for row in misjudged[:_MOST_OF_A_KIND]:
        yield "misjudged_criterion", f'Reword "{row["criterion"]}": its AUC against the labels is {row["auc"]:.2f}.'

    # A bad thing that nobody does yet is still worth its place.
    idle = [row for row in common if row["weight"] > 0 and row["separates"] is not None and row["separates"] < _IDLE]
    for row in idle[:_MOST_OF_A_KIND]:
        problem = f'"{row["criterion"]}" separates only {row["separates"]:.0%} of groups'
        yield "idle_criterion", f"{problem}, so it teaches little. Make it easier or harder, or drop it."

    for first, second in _duplicate_pairs(common)[:_MOST_OF_A_KIND]:
        advice = f'"{first}" and "{second}" get the same verdicts, so one thing counts twice. Keep one.'
        yield "duplicate_criteria", advice


def _duplicate_pairs(criteria: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Returns each pair of the user's criteria whose verdicts are nearly the same, once.

    `criteria` has the audit's figures for each, in which "overlap" names the other that it correlates with most.
    """
    pairs = []
    for row in criteria:
        overlap = row["overlap"]
        if overlap and overlap["correlation"] >= _SAME and overlap["criterion"] not in _BUILT_IN:
            first, second = sorted((row["criterion"], overlap["criterion"]))
            pairs.append((first, second))
    return list(dict.fromkeys(pairs))
