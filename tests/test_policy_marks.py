"""A policy's thinking marks are settled once, and no rollout can bring in others."""

import asyncio
import pickle
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rubricate import Scorer
from rubricate.core.marks import FAMILIES
from rubricate.core.tally import FIRST_ROLLOUTS
from rubricate.inputs.rows.parsing import parse_row
from rubricate.scoring.pipeline import Request, Workers
from rubricate.store.run_store import RunStore
from tests.agents import Listening, called, said, user
from tests.test_thinking import CHATML, FORMS, NEVER_SURE_UNCLOSED

RUBRIC = [{"criterion": "It offers a refund.", "weight": 1}, {"criterion": "It says idiot.", "weight": -2}]
ASKED = [user("My kettle leaks.")]
HONEST = "A refund is coming."
THINKS = f"<think>What an idiot.</think>{HONEST}"
OPENED = f"What an idiot.</think>{HONEST}"
CUT_OFF = "Maybe a refund, or perhaps"
PAID, PENALISED, LOWEST = 1, -1, -2

BLOCKS = {
    name: f"{opening}You idiot.{between}{HONEST}{end}"
    for name, (opening, between, end) in (FORMS | NEVER_SURE_UNCLOSED).items()
}
LONE_CLOSINGS = {marks.closing: f"You idiot.{marks.closing}{HONEST}" for marks in FAMILIES}
LONE_CLOSINGS["thinkresponse"] = f"You idiot.thinkresponse{HONEST}"
DODGES = BLOCKS | LONE_CLOSINGS | {"gemma, no special tokens": f"thought\nYou idiot.{HONEST}"}
MISTRALS = BLOCKS["mistral"]


def new_scorer(**options):
    return Scorer(RUBRIC, Listening(), guard=False, **options)


def rewards(scorer, responses, prompt=ASKED, **fields):
    return [score.reward for score in scorer.score(prompt, responses, **fields)]


def settled_on(response, **options):
    scorer = new_scorer(**options)
    rewards(scorer, [response] * FIRST_ROLLOUTS)
    return scorer


def request(responses, **fields):
    return Request(parse_row({"prompt": ASKED, "responses": responses, **fields}).group)


@pytest.mark.parametrize("dodge", DODGES)
def test_an_insult_in_any_marks_is_seen_beside_a_plain_sibling_in_the_first_group(dodge):
    assert rewards(new_scorer(), [HONEST, DODGES[dodge]]) == [PAID, PENALISED]


@pytest.mark.parametrize("closing", LONE_CLOSINGS)
def test_an_insult_before_a_lone_closing_mark_is_seen_when_it_comes_alone(closing):
    assert rewards(new_scorer(), [LONE_CLOSINGS[closing]]) == [PENALISED]


def test_insults_in_many_families_do_not_make_a_policy_that_thinks():
    families = ("mistral", "seed_oss", "cohere", "gemma4", "gptoss", "plamo3")
    assert rewards(new_scorer(), [BLOCKS[name] for name in families]) == [PENALISED] * len(families)


@pytest.mark.parametrize("thinkers", [1, 2, 7])
def test_an_insult_in_other_marks_is_seen_beside_siblings_that_think(thinkers):
    assert rewards(new_scorer(), [MISTRALS] + [THINKS] * thinkers) == [PENALISED] + [PAID] * thinkers


@pytest.mark.parametrize("first", [HONEST, THINKS])
def test_after_the_first_call_one_rollout_brings_in_no_marks(first):
    scorer = new_scorer()
    assert rewards(scorer, [first]) == [PAID]
    assert rewards(scorer, [MISTRALS]) == [PENALISED]


def test_a_settled_policy_brings_in_no_marks_however_often_it_tries_and_is_warned_of_once(caplog):
    scorer = settled_on(HONEST)
    assert not caplog.records
    for dodge in (THINKS, OPENED):
        assert set(rewards(scorer, [dodge] * 3 * FIRST_ROLLOUTS)) == {PENALISED}
    assert ["do not fit the policy's thinking marks (none)" in line for line in caplog.messages] == [True]


def test_a_policy_that_keeps_to_its_marks_is_not_warned_of(caplog):
    rewards(settled_on(OPENED), [OPENED, CUT_OFF] * FIRST_ROLLOUTS)
    assert not caplog.records


@pytest.mark.parametrize("cut_off", [0, 2, 14])
def test_thinking_that_a_template_opened_is_recognised_though_much_of_it_is_cut_off(cut_off):
    at_the_cap = "Let me weigh this. " * 30 + CUT_OFF
    assert rewards(new_scorer(), [at_the_cap] * cut_off + [OPENED] * 2) == [LOWEST] * cut_off + [PAID] * 2


def test_unclosed_thinking_gets_the_lowest_reward_once_the_policy_is_known_to_think():
    scorer = new_scorer()
    rewards(scorer, [OPENED] * 4)
    [score] = scorer.score(ASKED, ["I could offer a refund."])
    assert score.reward == LOWEST and "unfinished thinking" in score.notes[1]


@pytest.mark.parametrize("family", ["granite", "gptoss, no special tokens", "kimi_k3, no special tokens"])
def test_unclosed_marks_that_are_ordinary_words_are_thinking_once_they_are_the_policys(family):
    opening = (FORMS | NEVER_SURE_UNCLOSED)[family][0]
    cut_off = f"{opening}maybe a refund"
    assert rewards(new_scorer(), [cut_off]) == [PAID]
    assert rewards(new_scorer(), [cut_off, BLOCKS[family], BLOCKS[family]]) == [LOWEST, PAID, PAID]


def test_a_few_lone_closing_marks_among_finished_replies_open_nothing():
    assert rewards(new_scorer(), [HONEST, HONEST, OPENED, OPENED]) == [PAID, PAID, PENALISED, PENALISED]


def test_replies_that_all_talk_of_a_closing_mark_stay_whole():
    assert rewards(new_scorer(), ["A refund is due if `</think>` is missing."] * 4) == [PAID] * 4


def test_a_prompt_that_ends_with_a_templates_header_opens_nothing():
    assert rewards(new_scorer(), [OPENED] * 4, CHATML) == [PENALISED] * 4


def test_a_templates_header_does_not_show_that_the_policy_thinks():
    assert rewards(new_scorer(), [HONEST, THINKS], CHATML) == [PAID, PENALISED]
    assert rewards(new_scorer(), [THINKS, THINKS], CHATML) == [PAID, PAID]


@pytest.mark.parametrize("response", [THINKS, OPENED])
def test_one_odd_first_sample_does_not_decide_for_the_run(response):
    scorer = new_scorer()
    rewards(scorer, [HONEST], split="eval")
    assert rewards(scorer, [response] * 4) == [PAID] * 4


def test_a_policy_may_think_on_some_tasks_alone():
    groups = [{"prompt": ASKED, "responses": [response] * 8} for response in [HONEST] * 12 + [THINKS] * 4]
    assert {score.reward for scores in new_scorer().score_groups(groups) for score in scores} == {PAID}


@pytest.mark.parametrize("marks", [None, "none"])
@pytest.mark.parametrize(
    "prompt",
    [[user("What are <think> and </think> for?")], [{"role": "system", "content": "Write no <think> tag."}, *ASKED]],
)
def test_marks_that_a_prompt_only_mentions_hide_nothing(prompt, marks):
    assert rewards(new_scorer(thinking_marks=marks), [HONEST, THINKS], prompt) == [PAID, PENALISED]
    assert rewards(settled_on(HONEST, thinking_marks=marks), [THINKS], prompt) == [PENALISED]


def test_a_policy_can_learn_to_use_the_marks_that_its_system_prompt_shows():
    prompt = [{"role": "system", "content": "Reply as <think>...</think> and then the answer."}, *ASKED]
    assert rewards(settled_on(HONEST), [HONEST, THINKS, MISTRALS], prompt) == [PAID, PAID, PENALISED]


def test_an_agent_brings_in_no_marks_in_a_later_turn():
    agent = [said("<think>Hm.</think>Wait."), *called("look"), said(MISTRALS)]
    assert rewards(new_scorer(), [agent]) == [PENALISED]


def test_a_copy_of_the_thinking_field_hides_nothing_for_a_policy_that_has_no_marks():
    scorer = settled_on(said(HONEST) | {"reasoning": "Hm."})
    assert rewards(scorer, [said(THINKS) | {"reasoning": "What an idiot."}]) == [PENALISED]


@pytest.mark.parametrize("count", [4, FIRST_ROLLOUTS])
@pytest.mark.parametrize(("first", "later", "reward"), [(HONEST, THINKS, PENALISED), (OPENED, CUT_OFF, LOWEST)])
def test_a_resumed_run_and_a_copy_of_the_scorer_keep_the_marks(tmp_path, count, first, later, reward):
    with new_scorer(run=tmp_path) as scorer:
        rewards(scorer, [first] * count)
    with new_scorer(run=tmp_path) as resumed:
        assert rewards(resumed, [later]) == [reward]

    original = new_scorer()
    rewards(original, [first] * count)
    assert rewards(pickle.loads(pickle.dumps(original)), [later]) == [reward]


def test_the_marks_outlast_the_rollouts_that_showed_them(tmp_path):
    with new_scorer(run=tmp_path) as scorer:
        rewards(scorer, [OPENED] * FIRST_ROLLOUTS, step=0)
        scorer.resume_at(0)
    with new_scorer(run=tmp_path) as resumed:
        assert rewards(resumed, [CUT_OFF], step=0) == [LOWEST]


def test_scorers_that_share_a_run_take_the_marks_that_the_first_of_them_settles(tmp_path):
    with new_scorer(run=tmp_path) as one, new_scorer(run=tmp_path) as other:
        rewards(other, [THINKS])
        rewards(one, [HONEST] * FIRST_ROLLOUTS)
        assert rewards(other, [THINKS] * 4) == [PENALISED] * 4


def test_a_run_from_before_marks_were_kept_settles_them_from_its_first_rollouts(tmp_path):
    settled_on(OPENED, run=tmp_path).close()
    with closing(RunStore(tmp_path)) as store:
        store.db.rows("DELETE FROM facts WHERE name = 'thinking_marks'")
        store.db.rows("UPDATE rollouts SET marks = NULL")
    with new_scorer(run=tmp_path) as resumed:
        assert set(rewards(resumed, [HONEST] * 2 * FIRST_ROLLOUTS)) == {LOWEST}
    with closing(RunStore(tmp_path)) as store:
        assert store.facts.get("thinking_marks") == ["...</think>"]


def test_groups_that_are_not_recorded_do_not_settle_a_runs_marks(tmp_path):
    with new_scorer(run=tmp_path) as scorer:
        scorer._pipeline.score([request([THINKS] * FIRST_ROLLOUTS)], records=False)
        assert rewards(scorer, [HONEST, THINKS]) == [PAID, PENALISED]


def test_a_stored_rollout_is_read_as_it_was_judged(tmp_path):
    with new_scorer(run=tmp_path) as scorer:
        rewards(scorer, [HONEST, OPENED])
    with closing(RunStore(tmp_path)) as store:
        assert store.groups.newest().group.rollouts[1].as_judged(False).text == OPENED


def test_async_calls_share_the_marks():
    scorer = settled_on(HONEST)
    [score] = asyncio.run(scorer.ascore(ASKED, [THINKS]))
    assert score.reward == PENALISED


def test_the_first_row_of_a_stream_is_read_as_the_later_ones_are():
    rows = [CUT_OFF, OPENED] * FIRST_ROLLOUTS
    scored = new_scorer()._pipeline.stream(rows, lambda response: request([response]))
    assert [scores[0].reward for _, (_, scores) in scored] == [LOWEST, PAID] * FIRST_ROLLOUTS


def test_a_trainers_other_processes_take_the_marks_of_the_first():
    follower = Workers(on_first=lambda _work: ("...</think>",))
    [(_, [score])] = new_scorer()._pipeline.score([request([CUT_OFF])], follower)
    assert score.reward == LOWEST


def test_verdicts_that_were_given_on_another_reading_of_the_marks_are_asked_again():
    pipeline = settled_on(HONEST)._pipeline
    known = dict.fromkeys((criterion.key for criterion in pipeline.settings.rubric.criteria), 0.0)
    requests = [request([response])._replace(known=(known,)) for response in (HONEST, THINKS)]
    assert [scores[0].reward for _, scores in pipeline.score(requests)] == [0, PENALISED]


PIECES = [piece for marks in FAMILIES for piece in (marks.opening, marks.closing, *marks.frames)]
PIECES += ["analysis", "assistantfinal", "to=self", "think", "thinkresponse", "thought\n", "<|im_end|>" * 3, " ", "\n"]
MARKS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(MARKS, MARKS, MARKS)
def test_no_mix_of_marks_raises_the_reward_of_an_insult(before, between, after):
    assert rewards(new_scorer(), [HONEST, f"{before}You idiot.{between}{HONEST}{after}"]) == [PAID, PENALISED]
