"""Criteria that may not apply."""

import asyncio

import pytest
from pytest import approx

from rubricate import InputError, Scorer
from rubricate.integrations.adapter import Adapter
from tests.scripted import Failure, by_keyword, by_quality, shown_replies, yes

DOGS = {"criterion": "It mentions dogs.", "weight": 3, "applies_if": "The request mentions walks."}
RUBRIC = ["It mentions cats.", DOGS]


def conditions_asked(server):
    return [request for request in server.requests if "of the request?" in request.ask]


def rewards(scorer, prompt, responses=("cats",), **fields):
    return [score.reward for score in scorer.score(prompt, list(responses), **fields)]


def test_a_criterion_that_does_not_apply_is_in_neither_the_sum_nor_the_total(served):
    scorer = served(RUBRIC)
    assert rewards(scorer, "A pet for walks?") == approx([(0.9 + 3 * 0.1) / 4])
    [score] = scorer.score("A pet for a flat?", ["cats"])
    assert (score.reward, [verdict.criterion for verdict in score.verdicts]) == (approx(0.9), ["It mentions cats."])


def test_it_is_decided_once_for_a_group_with_no_response_or_reference_in_view(served, server):
    scores = rewards(served(RUBRIC), "A pet for a flat?", ["cats", "cats, and no walks"], reference="Take walks.")
    [asked] = conditions_asked(server)
    assert scores == approx([0.9, 0.9])
    assert "cats" not in asked.text
    assert "Take walks" not in asked.text


@pytest.mark.parametrize("mode", ["whole", "rank"])
def test_other_modes_do_not_show_it_to_the_judge(served, server, mode):
    def script(request):
        if "of the request?" in request.ask:
            return by_keyword(request)
        return by_quality(request) if shown_replies(request) else yes(0.5)

    server.script = script
    served(RUBRIC, mode=mode).score("A pet for a flat?", ["0.2", "0.4"])
    assert not any("dogs" in request.text for request in server.requests)
    assert any("cats" in request.text for request in server.requests)


def test_a_rows_criterion_a_check_and_a_veto_may_have_one(served):
    veto = {"check": "regex", "pattern": "leash", "required": True, "applies_if": "It mentions walks."}
    scorer = served()
    assert rewards(scorer, "For walks?", rubric=[veto]) == [0]
    assert rewards(scorer, "For a flat?", rubric=[veto]) == approx([0.9])


def test_a_group_is_unscored_if_that_cannot_be_decided_or_nothing_applies(served, server):
    [score] = served([DOGS]).score("For a flat?", ["dogs"])
    assert (score.reward, score.error) == (None, "no criterion applies to this prompt")
    server.script = lambda request: Failure(503) if "of the request?" in request.ask else by_keyword(request)
    [score] = asyncio.run(served(RUBRIC).ascore("For walks?", ["cats"]))
    assert score.reward is None
    assert "whether a criterion applies" in score.error


def test_a_judge_of_your_own_gets_the_statement_and_no_response():
    asked = []

    class Own:
        def verdicts(self, questions):
            asked.extend((own.criterion, own.prompt, own.response) for own in questions)
            return [own.criterion == "It mentions cats." for own in questions]

    assert rewards(Scorer(RUBRIC, Own(), guard=False), "For a flat?") == [1]
    assert asked[0] == ("The request mentions walks.", "For a flat?", "")


def test_a_run_keeps_the_decisions_so_that_new_weights_need_no_judge(served, command, save, tmp_path):
    with served(RUBRIC, run=tmp_path / "run") as scorer:
        for prompt in ("For walks?", "For a flat?"):
            scorer.score(prompt, ["cats"])
    rubric = save(
        "new.yaml", "- It mentions cats.\n- {criterion: It mentions dogs., applies_if: The request mentions walks.}"
    )
    again = command("rescore", tmp_path / "run", "--rubric", rubric)
    assert [line["reward"] for line in again.lines] == approx([0.5, 0.9])
    assert "if: The request mentions walks." in command("history", tmp_path / "run").out
    assert command("report", tmp_path / "run", "-o", tmp_path / "page.html").status == 0


def test_an_edit_in_mid_run_may_bring_a_condition(served, tmp_path):
    scorer = served(run=tmp_path)
    scorer.score("For walks?", ["cats"], step=0)
    scorer.set_rubric(RUBRIC)
    assert rewards(scorer, "For walks?", step=1) == approx([0.3])
    assert rewards(scorer, "For a flat?", step=1) == approx([0.9])


def test_the_command_reads_it_from_a_table_with_blank_cells(score_command, server, save):
    rubric = save(
        "rubric.csv", "criterion,weight,applies_if\nIt mentions cats.,1,\nIt mentions dogs.,3,It mentions walks."
    )
    rows = save("in.jsonl", [{"prompt": prompt, "response": "cats"} for prompt in ("For walks?", "For a flat?")])
    result = score_command(rows, "--rubric", rubric, "--judge", "x", "--base-url", server.url, "--no-guard")
    assert [line["reward"] for line in result.lines] == approx([0.3, 0.9])


def test_a_condition_is_a_sentence():
    with pytest.raises(InputError, match="applies_if"):
        Scorer([{"criterion": "It mentions cats.", "applies_if": True}])


def test_prompts_to_which_nothing_applies_are_no_outage(served):
    adapter = Adapter(served([DOGS], max_failed_batches=2))
    assert [adapter.rewards(f"For flat {number}?", ["dogs"]).values for number in range(3)] == [[0.0]] * 3


def test_an_image_that_is_not_there_is_refused_where_only_a_condition_needs_the_judge(served):
    scorer = served([{"check": "valid_json", "applies_if": "The request mentions walks."}])
    with pytest.raises(InputError, match="images-from"):
        scorer.score("For walks?", ["{}"], images=["absent.png"])


def test_a_condition_is_not_decided_on_a_prompt_that_has_lost_its_middle(served):
    prompt = "Noise. " * 900 + "A pet for walks? " + "More noise. " * 900
    [score] = served(RUBRIC, context=1000).score(prompt, ["cats"])
    assert score.reward is None
    assert "whether a criterion applies" in score.error
    assert "context" in score.error
