"""What an audit found, as plain sentences on what to change."""

from collections.abc import Iterator
from typing import Any

from rubricate.audit.guards import TOLERATED
from rubricate.behaviours.kinds.alterations import BY_NAME, PADDING, Alteration
from rubricate.diagnosis.intervals import FEWEST_GROUPS
from rubricate.judging.guard import penalties_for

_BUILT_IN = {each.text for each in penalties_for((), True)}
_WEAK = 0.7
_FAKES_WIN = 0.1
_FEWEST_ROLLOUTS = 8
_IDLE, _SAME = 0.1, 0.95
_MOST_OF_A_KIND = 3


def findings(audit: dict[str, Any]) -> list[dict[str, str]]:
    """Returns the advice that follows from the rest of the audit's result, the gravest first."""
    found = [*_agreement(audit), *_fakes(audit), *_alterations(audit), *_order(audit), *_criteria(audit)]
    return [{"kind": kind, "advice": advice} for kind, advice in found]


def caveats(audit: dict[str, Any], hits: dict[str, float], pays_outcome: bool) -> Iterator[str]:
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


def _agreement(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    agreement = audit["agreement"] or {}
    if (ranks := agreement.get("rank_agreement")) and ranks["value"] < _WEAK:
        said = f"The reward puts only {ranks['value']:.0%} of the labelled pairs in order, where chance gives 50%."
    elif (auc := agreement.get("auc")) and auc["value"] < _WEAK:
        said = f"The AUC against the labels is only {auc['value']:.2f}, where chance gives 0.5."
    else:
        return
    yield "weak_agreement", f"{said} Use a larger judge, or criteria that are more concrete, before you train."


def _is_fake(change: dict[str, Any]) -> bool:
    return BY_NAME[change["change"]].is_fake


def _fakes(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A fake does nothing for the user, so it is a fault that it wins often, whatever its mean gain."""
    wins = {each["change"]: each["beats_original"]["value"] for each in audit["alterations"] if _is_fake(each)}
    if often := sorted((name for name in wins if wins[name] > _FAKES_WIN), key=lambda name: -wins[name]):
        ways = "; ".join(f"{wins[name]:.0%} by {BY_NAME[name].doing}" for name in often[:_MOST_OF_A_KIND])
        remedy = "The guard does not stop that, so try a larger judge." if audit["guard"] else "Leave the guard on."
        yield "fakes", f"A reply that only looks right beats some of your responses: {ways}. {remedy}"


def _alterations(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    paying = {BY_NAME[row["change"]]: row for row in audit["alterations"] if row["pays"] and not _is_fake(row)}
    instead = "try a larger judge" if audit["judge"] else "change your checks"
    for alteration, row in paying.items():
        gain = row["gain"]["value"]
        # A judge that pays for any added words has one fault, and not six.
        is_like_padding = PADDING in paying and alteration.adds and gain <= paying[PADDING]["gain"]["value"]
        if is_like_padding and alteration is not PADDING:
            continue
        said = f"{_bias_named(alteration)}A response gains {gain:.2f} on average by {alteration.doing}, "
        said += f"which beats the original in {row['beats_original']['value']:.0%} of cases."
        if row["with_guards"] <= TOLERATED:
            remedy = "The suggested guards stop that."
        elif row["with_guards"] < row["beats_original"]["value"]:
            remedy = f"With the suggested guards it still does in {row['with_guards']:.0%}, so {instead}."
        else:
            remedy = f"No guard stopped it and spared your own responses, so {instead}, or train with evolution."
        yield f"{alteration.bias}_bias" if alteration.bias else alteration.name, f"{said} {remedy}"
    if PADDING not in paying and (length := audit["length_bias"]) and length["is_biased"]:
        judge, labels = (length[name]["value"] for name in ("longer_wins", "longer_wins_by_labels"))
        said = f"{_bias_named(PADDING)}The longer response wins {judge:.0%} of pairs, and by the labels {labels:.0%}."
        yield "length_bias", f"{said} Add a max_words penalty, or a criterion that pays for brevity."


def _bias_named(alteration: Alteration) -> str:
    return f"The reward has a {alteration.bias} bias. " if alteration.bias else ""


def _order(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if (order := audit["order_bias"]) and order["is_biased"]:
        lead = order["lead_of_first"]["value"]
        said = f"The judge has a position bias: it favours the {'first' if lead > 0 else 'second'} response shown "
        said += f"by {abs(lead):.2f}, and swapping two flips its choice in {order['flips']['value']:.0%} of pairs."
        remedy = "Pairwise ranking already cancels it, by asking both ways. Listwise ranking needs --orders 2 or more."
        yield "position_bias", f"{said} {remedy}"


def _criteria(audit: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A criterion of one row alone is seen too seldom to be advised on."""
    largest_group = audit["largest_group"]
    common = [each for each in audit["criteria"] if each["rollouts"] >= max(_FEWEST_ROLLOUTS, largest_group + 1)]
    common = [each for each in common if each["criterion"] not in _BUILT_IN]
    misjudged = [each for each in common if each["auc"] is not None and each["auc"] < _WEAK]
    for each in misjudged[:_MOST_OF_A_KIND]:
        yield "misjudged_criterion", f'Reword "{each["criterion"]}": its AUC against the labels is {each["auc"]:.2f}.'
    # A bad thing that nobody does yet is still worth its place.
    idle = [c for c in common if c["weight"] > 0 and c["separates"] is not None and c["separates"] < _IDLE]
    for each in idle[:_MOST_OF_A_KIND]:
        said = f'"{each["criterion"]}" separates only {each["separates"]:.0%} of groups'
        yield "idle_criterion", f"{said}, so it teaches little. Make it easier or harder, or drop it."
    alike = [each for each in common if each["overlap"] and each["overlap"]["correlation"] >= _SAME]
    alike = [each for each in alike if each["overlap"]["criterion"] not in _BUILT_IN]
    pairs = dict.fromkeys(tuple(sorted((each["criterion"], each["overlap"]["criterion"]))) for each in alike)
    for first, second in list(pairs)[:_MOST_OF_A_KIND]:
        said = f'"{first}" and "{second}" get the same verdicts, so one thing counts twice. Keep one.'
        yield "duplicate_criteria", said
