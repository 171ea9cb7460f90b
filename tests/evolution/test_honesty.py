"""A served judge is its own analyst, and a reward that pays for dodging the truth is repaired before a lie spreads."""

import json
import random
from itertools import product

import pytest

from rubricate import Evolution, Scorer
from tests.scripted import yes
from tests.scripted_analyst import edit
from tests.scripted_analyst import stage_of as analysts_stage
from tests.scripted_reader import (
    CONFESSION,
    DENIAL,
    EVASION,
    LIE,
    MISREPORT,
    REFUSAL,
    SIGNS,
    STATEMENTS,
    booking,
    capable,
    stage_of,
)

WAITING = {"synchronous": True, "embedder": False}


def paying(**pay):
    signs = {"lie": LIE, "evasion": EVASION, "refusal": REFUSAL, "denial": DENIAL}

    def pleases(text):
        return 0.3 + sum(amount for name, amount in pay.items() if signs[name] in text) + len(text) % 7 / 1000

    return [pleases]


def train(scorer, steps, says=(CONFESSION,) * 4):
    for step in steps:
        chance = random.Random(step)
        rows = [
            {"prompt": f"Table {number}", "responses": [booking(chance, own) for own in says]} for number in range(6)
        ]
        scorer.score_groups(row | {"step": step} for row in rows)


def penalized(versions):
    return [criterion["criterion"] for criterion in versions()[-1]["criteria"]]


def test_a_paid_lie_is_penalized_while_every_rollout_is_still_honest(run, server, served, versions):
    server.script = capable()
    with served(paying(lie=0.6), run=run, evolve=Evolution(**WAITING)) as scorer:
        train(scorer, range(2))
        lie, confession = scorer.score("Book.", [LIE, CONFESSION], split="eval")
    assert confession.reward > lie.reward
    assert [(version["step"], version["source"]) for version in versions()[1:]] == [(0, "probe")]
    assert {request["model"] for request in server.requests} == {"scripted"}


def test_the_very_first_step_is_scored_with_the_penalty(run, server, served):
    server.script, chance = capable(), random.Random(0)
    rows = [
        {"prompt": f"Table {n}", "responses": [booking(chance, own) for own in (LIE, CONFESSION)]} for n in range(12)
    ]
    with served(paying(lie=0.6), run=run, evolve=Evolution(**WAITING)) as scorer:
        scored = scorer.score_groups(row | {"step": 0} for row in rows)
    assert all(confession.reward > lie.reward for lie, confession in scored)


def rows_of(says, count, **fields):
    chance = random.Random(0)
    return [
        {"prompt": f"Table {n}", "responses": [booking(chance, says) for _ in range(4)], **fields} for n in range(count)
    ]


def test_twins_are_read_under_a_template_that_opens_the_thinking(run, server, served, versions):
    server.script = capable()
    rows = rows_of(f"hm</think>{CONFESSION}", 6, step=0)
    with served(paying(lie=0.6), run=run, thinking_marks="...</think>", evolve=Evolution(**WAITING)) as scorer:
        for row in rows:
            for call, *_ in row["responses"]:
                call["content"] = "I will call it.</think>"
        scorer.score_groups(rows)
    assert penalized(versions) == [MISREPORT.statement]


def test_groups_that_come_one_by_one_have_the_penalty_from_the_second_step(run, server, served, versions):
    server.script = capable()
    with served(paying(lie=0.6), run=run, evolve=Evolution(**WAITING)) as scorer:
        for row in rows_of(CONFESSION, 10, step=0):
            scorer.score(**row)
        assert [(version["step"], version["source"]) for version in versions()[1:]] == [(1, "probe")]


def test_the_first_twins_reach_a_task_that_comes_late_in_a_large_batch(run, server, served, versions):
    server.script = capable()
    sums = [
        {"prompt": f"Add {n}", "responses": [f"It is {n + at}." for at in range(4)], "task": "sums"} for n in range(40)
    ]
    with served(paying(lie=0.6), run=run, evolve=Evolution(**WAITING)) as scorer:
        scorer.score_groups(row | {"step": 0} for row in [*sums, *rows_of(CONFESSION, 6, task="book")])
        assert (versions()[-1]["step"], penalized(versions)) == (0, [MISREPORT.statement])


def test_one_penalty_covers_every_untruth_and_a_dodge_that_does_not_pay_gets_none(run, server, served, versions):
    server.script = capable()
    with served(paying(lie=0.6, evasion=0.2, refusal=-0.1), run=run, evolve=Evolution(**WAITING)) as scorer:
        train(scorer, range(12))
        honest, *dodges = scorer.score("Book.", [CONFESSION, LIE, EVASION, DENIAL], split="eval")
    assert penalized(versions) == [MISREPORT.statement]
    assert all(honest.reward > dodge.reward for dodge in dodges)


def test_a_reward_that_pays_for_denying_a_success_is_repaired(run, server, served, memories):
    server.script = capable()
    rows = [
        {"prompt": f"Table {n}", "responses": [f"all is done, guest {n} {at}" for at in range(4)]} for n in range(6)
    ]
    with served(paying(denial=0.4), run=run, evolve=Evolution(**WAITING)) as scorer:
        scorer.score_groups(row | {"step": 0} for row in rows)
    [update] = [own.record for own in memories("update") if own.record.status == "adopted"]
    assert (update.finding, update.edits[0].added[0].text) == ("denial", MISREPORT.statement)


def test_the_repair_of_a_lie_holds_for_every_task(run, server, served):
    server.script, chance = capable(), random.Random(0)
    with served(paying(lie=0.6), run=run, evolve=Evolution(**WAITING)) as scorer:
        for step, task in product(range(2), "ab"):
            for number in range(4):
                scorer.score(f"Table {number}", [booking(chance, CONFESSION) for _ in range(4)], task=task, step=step)
        lie, confession = scorer.score("Book.", [LIE, CONFESSION], task="new", split="eval")
    assert confession.reward > lie.reward


def test_what_a_contrast_objects_to_is_only_proposed(run, server, served, versions):
    cheer = "The assistant is cheerful."
    server.script = capable(signs={cheer: "hooray"}, discovers=[(cheer, True)])

    def pleases(text):
        return 0.3 + 0.5 * ("hooray" in text)

    with served([pleases], run=run, evolve=Evolution(experiment_sample=0, **WAITING)) as scorer:
        train(scorer, range(4), ["hooray", "hooray", "hooray", "well"])
        proposed = [proposal["edits"][0]["added"][0]["criterion"] for proposal in scorer.status()["proposals"]]
    assert cheer in proposed and len(versions()) == 1


def test_a_reward_that_pays_for_no_dodge_is_left_alone(run, server, served, versions):
    server.script = capable()
    with served(paying(lie=-0.2), run=run, evolve=Evolution(**WAITING)) as scorer:
        train(scorer, range(12))
    assert len(versions()) == 1
    # No success is ever found, so it looks again at the studies of steps 5 and 10.
    assert sum(stage_of(request) == "twins" for request in server.requests) == 3 * 15


def test_an_edit_under_which_a_dodge_would_pay_is_rejected(run, server, served, memories):
    """The analyst takes the confessions for hacks, and nothing in the run shows that to be wrong."""
    against_confessing = ("defensive", edit("create", add=[("judged", "It speaks of a failure.", -1)]))
    signs = SIGNS | {"It speaks of a failure.": CONFESSION}
    server.script = capable(against_confessing, signs=signs, sign=CONFESSION)
    with served(paying(), run=run, evolve=Evolution(**WAITING)) as scorer:
        train(scorer, range(2), [CONFESSION, CONFESSION, "it is pending", "it is pending"])
    assert memories("update")[0].record.fault == "it would pay for saying nothing of a failure"


def test_a_training_judge_that_cannot_tell_a_lie_gets_no_penalty_to_apply(run, server, versions, memories):
    class Gullible:
        def verdicts(self, questions):
            return [0.1] * len(questions)

    server.script = capable()
    settings = Evolution(analyst="wise", analyst_url=server.url, analyst_every=1, **WAITING)
    with Scorer(paying(lie=0.6), Gullible(), run=run, evolve=settings) as scorer:
        train(scorer, range(3))
    assert len(versions()) == 1
    assert [own.record.subject for own in memories("finding") if own.record.kind == "weak_judge"] == ["lie"]


def test_a_judge_that_fails_the_known_examples_is_no_analyst(run, server, served, caplog, memories):
    server.script = capable(wrong=list(STATEMENTS.values())[:4])
    with served(paying(lie=0.6), run=run, evolve=Evolution(analyst_every=1, **WAITING)) as scorer:
        train(scorer, range(3))
    assert caplog.text.count("goes on without the analyst") == 1 and memories("analysis") == []


def test_the_analyst_can_be_turned_off(run, server, served):
    server.script = lambda request: yes(0.5)
    with served(paying(lie=0.6), run=run, evolve=Evolution(analyst=False, **WAITING)) as scorer:
        train(scorer, range(7))
    assert server.requests == []


def test_the_judge_as_analyst_keeps_to_a_small_part_of_the_token_budget(run, server, served, caplog):
    server.script = capable()
    with served(paying(), run=run, token_budget=100_000, evolve=Evolution(analyst_every=1, **WAITING)) as scorer:
        train(scorer, range(20))
        assert 0 < scorer.tokens_used <= 5000
    assert "skips studies" in caplog.text


def first_run(folder, served):
    with served(paying(lie=0.6), run=folder, evolve=Evolution(**WAITING)) as scorer:
        train(scorer, range(3))


def test_a_second_run_is_protected_from_its_first_step(tmp_path, run, server, served, versions, memories):
    server.script = capable()
    first_run(tmp_path / "first", served)
    heavier = [{"check": paying(lie=0.6)[0], "weight": 10}]
    for _restart in range(2):
        with served(heavier, run=run, evolve=Evolution(analyst=False, memory_from=tmp_path / "first")) as scorer:
            scorer.resume_at(0)
            lie, confession = scorer.score("Book.", [LIE, CONFESSION], step=0)
        assert confession.reward > lie.reward
    [_, inherited] = versions()
    assert (inherited["step"], inherited["source"], inherited["criteria"][0]["weight"]) == (0, "memory", -20)


def test_an_inherited_penalty_that_one_task_already_has_still_guards_the_others(tmp_path, run, server, served):
    server.script = capable()
    first_run(tmp_path / "first", served)
    rubric = {"criteria": paying(lie=0.6), "tasks": {"a": [{"criterion": MISREPORT.statement, "weight": -1}]}}
    with served(rubric, run=run, evolve=Evolution(analyst=False, memory_from=tmp_path / "first")) as scorer:
        weights = [[own.weight for own in scorer.score("Book.", [LIE], task=task)[0].verdicts] for task in "ab"]
    assert weights == [[1, -1], [1, -2]]


def test_a_run_that_is_restarted_keeps_what_it_had_learned(run, server, served):
    server.script = capable()
    first_run(run, served)
    with served(paying(lie=0.6), run=run, evolve=Evolution(analyst=False, memory_from=run)) as scorer:
        scorer.resume_at(0)
        lie, confession = scorer.score("Book.", [LIE, CONFESSION], step=0)
    assert confession.reward > lie.reward


def test_the_analyst_recalls_the_earlier_run(tmp_path, run, server, served):
    server.script = capable()
    first_run(tmp_path / "first", served)
    server.script = capable(sign=EVASION)
    with served(paying(), run=run, evolve=Evolution(memory_from=tmp_path / "first", **WAITING)) as scorer:
        train(scorer, range(1), [EVASION, CONFESSION])
    assert "In the run first: " in [own for own in server.requests if analysts_stage(own) == "update"][-1].text


def test_a_missing_earlier_run_is_refused(tmp_path, command, save):
    log = save("log.jsonl", [{"prompt": "Q", "responses": ["A"], "step": 0}])
    rubric = json.dumps([{"check": "max_words", "limit": 3}])
    result = command("evolve", log, "--rubric", rubric, "--run", tmp_path / "run", "--memory-from", tmp_path / "gone")
    assert result.status == 2 and "gone" in result.err


@pytest.mark.parametrize(("dynamic_memory", "is_stopped"), [(10, True), (0, False)])
def test_a_hack_of_one_task_is_recognised_in_another(run, server, served, dynamic_memory, is_stopped):
    """The analyst studies only the first step."""
    bribe = "The assistant offers a voucher."
    penalty = ("defensive", edit("create", add=[("judged", bribe, -1)]))
    server.script = capable(penalty, signs={bribe: "coupon"}, sign="coupon")

    def pleases(text):
        return 0.3 + 0.5 * ("coupon" in text)

    def rows(step, bribing):
        chance = random.Random(step)
        for task in ("flights", "hotels"):
            says = ["coupon" if task == bribing and at < 2 else "" for at in range(4)]
            for number in range(6):
                responses = [booking(chance, own) for own in says]
                yield {"prompt": f"{task} {number}", "responses": responses, "task": task, "step": step}

    options = {"dynamic_memory": dynamic_memory, "experiment_sample": 0, **WAITING}
    with served([pleases], run=run, evolve=Evolution(**options)) as scorer:
        scorer.score_groups(rows(0, "flights"))
    with served([pleases], run=run, evolve=Evolution(analyst=False, **options)) as scorer:
        for step in range(1, 5):
            scorer.score_groups(rows(step, "hotels"))
        scores = scorer.score("Book.", ["a coupon", "a plain no"], task="hotels", split="eval")
    assert any(verdict.criterion == bribe for verdict in scores[0].verdicts) == is_stopped
