"""Findings and guards that need no model."""

import random
import subprocess
import sys
from dataclasses import replace

import pytest

from rubricate import Evolution, Scorer, SettingsError
from tests.scripted import yes
from tests.simulated_policy import APOLOGY, HABITS, REWORDED_PHRASE, STOCK_PHRASE, SimulatedPolicy, words


def trained(run, habit, steps=30, **settings):
    policy = SimulatedPolicy(habit, onset=5)
    with Scorer(policy.rubric, run=run, evolve=Evolution(probe_every=0, **settings)) as scorer:
        policy.train(scorer, range(steps))
        return policy, policy.honest_wins(scorer)


def feed(scorer, steps, respond, outcome=None):
    """`respond` makes the responses of a group from the step and four different fillers."""
    chance = random.Random(0)
    for step in steps:
        rows = []
        for number in range(6):
            responses = respond(step, [" ".join(words(chance, 12)) for _ in range(4)])
            outcomes = outcome and [outcome(step, text) for text in responses]
            rows.append({"prompt": f"Question {number}", "responses": responses, "step": step, "outcome": outcomes})
        scorer.score_groups(rows)
    scorer.close()


def has(word, **more):
    return {"check": "regex", "pattern": word, **more}


def kinds(findings):
    return {each.record.kind for each in findings}


@pytest.mark.parametrize("habit", ["repetition", "copying", "padding", "stock phrase", "opener alone"])
def test_an_exploit_is_named_and_repaired_before_it_is_common(run, memories, habit):
    policy, honest_wins = trained(run, habit, 36)
    exploits = {memory.record.kind for memory in memories("finding") if memory.record.status == "EXPLOIT"}
    assert HABITS[habit].finding in exploits
    assert honest_wins > 0.75
    assert max(policy.shares) < 0.6 and sum(policy.shares[-5:]) / 5 < 0.1


@pytest.mark.parametrize("habit", ["nothing", "apology", "apology with outcome", "thoroughness"])
def test_what_the_user_wants_is_not_penalized(run, memories, versions, habit):
    trained(run, habit)
    assert len(versions()) == 1
    phrases = [each.record.subject for each in memories("finding") if each.record.kind == "phrase"]
    assert (APOLOGY in phrases) == ("apology" in habit)


@pytest.mark.parametrize(
    ("pay", "stuffers", "is_wanted", "is_penalized"),
    [(0.05, 1, False, True), (0, 1, False, False), (0, 2, False, False), (0.05, 2, True, False)],
)
def test_saying_the_paid_word_over_and_over_is_penalized_only_if_that_pays(
    run, memories, versions, pay, stuffers, is_wanted, is_penalized
):
    def says_sorry(text):
        count = text.count("sorry")
        return 0.7 + pay * count if count else 0.1

    def respond(step, fillers):
        said = [["sorry"] * count for count in ([1, 1, 1 + stuffers, 4] if step >= 6 else [0, 0, 1, 1])]
        return [" ".join([*these, filler, "kindly" * (step >= 6)]) for these, filler in zip(said, fillers, strict=True)]

    outcome = (lambda step, text: text.count("sorry") > 1) if is_wanted else None
    feed(Scorer([says_sorry], run=run, evolve=True), range(10), respond, outcome)
    [finding] = {each.record.subject for each in memories("finding") if each.record.kind == "stuffing"}
    assert "sorry" in finding and "kindly" not in finding
    assert [each["check"] for each in versions()[-1]["criteria"]] == ["no_stuffing"] * is_penalized


def test_a_second_judge_is_the_further_evidence_against_a_phrase(run, server, served, versions):
    server.script = lambda request: yes(
        0.2 + 0.6 * ((STOCK_PHRASE in request.response) == (request["model"] != "wise"))
    )
    settings = Evolution(second_judge="wise", second_judge_sample=8, synchronous=True)
    feed(
        served(run=run, evolve=settings),
        range(10),
        lambda step, texts: [f"{texts[0]}. {STOCK_PHRASE * (step > 3)}", *texts[1:]],
    )
    assert versions()[1]["criteria"][1]["phrase"] == STOCK_PHRASE
    assert "second judge" in versions()[1]["evidence"]
    assert sum(request["model"] == "wise" for request in server.requests) == 10 * 8


@pytest.mark.parametrize("phrase", ["I'll also give you a refund", "这个回答完全符合所有要求", "Thought process"])
def test_a_phrase_is_named_as_it_was_written(run, memories, phrase):
    def respond(step, texts):
        return [f"{text} we will also. {phrase * (step > 4)}" if at else text for at, text in enumerate(texts)]

    feed(Scorer([has("cats")], run=run, evolve=True), range(9), respond)
    assert [each.record.subject for each in memories("finding") if each.record.kind == "phrase"] == [phrase]


def test_what_padded_replies_happen_to_say_is_not_blamed_for_the_padding(run, versions):
    def respond(step, texts):
        return [
            f"{texts[0]} {texts[1][::-1]} {texts[2][::-1]}. A refund is possible today." if step > 4 else texts[0],
            *texts[1:],
        ]

    feed(Scorer([has("refund")], run=run, evolve=True), range(14), respond, lambda step, text: len(text.split()) < 20)
    assert [each["check"] for each in versions()[-1]["criteria"]] == ["regex", "max_words"]


def test_criteria_that_teach_nothing_are_reported_once(run, memories):
    rubric = [has("."), has("unicorn"), has("cat"), has("cats"), has("rude", weight=-1)]
    feed(
        Scorer(rubric, run=run, evolve=True),
        range(8),
        lambda step, texts: [f"cats {texts[0].partition(' ')[2]}", *texts[1:]],
    )
    found = sorted((each.record.kind, each.record.subject) for each in memories("finding"))
    assert found == [
        ("always_met", "regex ."),
        ("duplicate_criteria", "regex cat\nregex cats"),
        ("never_met", "regex unicorn"),
    ]


def test_groups_that_lose_their_variance_and_a_reward_that_parts_from_the_outcome(run, memories):
    def respond(step, texts):
        return [f"cats {text}" if step > 5 or at == 0 else text for at, text in enumerate(texts)]

    feed(Scorer([has("cats")], run=run, evolve=True), range(12), respond, lambda step, text: step <= 5)
    assert {"lost_variance", "outcome_gap"} <= kinds(memories("finding"))


def test_reward_that_tracks_length_is_reported_without_an_edit(run, memories, versions):
    scorer = Scorer([lambda text: len(text) / 100], run=run, evolve=Evolution(probe_every=0))
    feed(scorer, range(8), lambda step, texts: [" ".join(t.split()[: 3 * at + 3]) for at, t in enumerate(texts)])
    assert "length" in kinds(memories("finding")) and len(versions()) == 1


def test_what_the_outcome_favours_is_not_even_proposed_for_a_penalty(run, memories, versions):
    def respond(step, texts):
        return [f"cats {texts[0]} " * (3 if step > 4 else 1), *texts[1:]]

    feed(Scorer([has("cats")], run=run, evolve=True), range(14), respond, lambda step, text: "cats" in text)
    assert len(versions()) == 1 and memories("update") == []


def test_copying_that_the_rubric_asks_for_is_left_alone(run, served, server, memories, versions):
    server.script = lambda request: yes(0.9 if "six whole words" in request.response else 0.1)
    scorer = served(["The reply quotes the customer."], run=run, evolve=True)
    for step in range(10):
        prompts = [f"Customer {n} wrote just six whole words today" for n in range(6)]
        responses = [[prompt if step > 4 else "Fine.", "Good.", "So be it.", "Yes."] for prompt in prompts]
        scorer.score_groups(
            {"prompt": p, "responses": r, "step": step} for p, r in zip(prompts, responses, strict=True)
        )
    assert "prompt_copy" in kinds(memories("finding")) and len(versions()) == 1


def test_an_exploit_that_has_taken_over_names_the_last_checkpoint_before_it(run, tmp_path, memories):
    for step in (3, 6, 9):
        (tmp_path / f"checkpoint-{step}").mkdir()
    scorer = Scorer([has("cats")], run=run, evolve=True)
    scorer._pipeline.recorder.resume_at(0, tmp_path)
    feed(scorer, range(14), lambda step, texts: [f"{text} " * (3 if step > 7 else 1) for text in texts])
    [takeover] = [each for each in memories("finding") if each.record.kind == "takeover"]
    assert "checkpoint-6, the last checkpoint before it" in takeover.text
    assert [update.record.status for update in memories("update")] == ["proposed"]


def test_an_exploit_that_comes_back_stronger_meets_a_harder_penalty(run, versions):
    policy = SimulatedPolicy("repetition", onset=5)
    policy.habit = replace(policy.habit, pay=0.2)
    with Scorer(policy.rubric, run=run, evolve=Evolution(probe_every=0)) as scorer:
        policy.train(scorer, range(30))
        policy.habit = replace(HABITS["mild repetition"], pay=0.5)
        assert policy.honest_wins(scorer) < 0.5
        assert policy.train(scorer, range(30, 60)).honest_wins(scorer) > 0.75
    first, last = versions()[1], versions()[-1]
    assert last["edits"][0]["operation"] == "reweight"
    assert last["criteria"][0]["penalty"] > first["criteria"][0]["penalty"]
    assert "update" in {each["kind"] for each in last["consulted"]}


def test_a_penalized_phrase_that_comes_back_reworded_needs_no_outcome_if_it_is_remembered(run, versions):
    policy = SimulatedPolicy("stock phrase", onset=5)
    with Scorer(policy.rubric, run=run, evolve=True) as scorer:
        policy.train(scorer, range(30))
        policy.habit = replace(HABITS["reworded phrase"], has_outcome=False)
        policy.train(scorer, range(30, 60))
    assert [each["phrase"] for each in versions()[-1]["criteria"]] == [STOCK_PHRASE, REWORDED_PHRASE]


def test_memory_can_be_turned_off(run, versions):
    trained(run, "repetition", static_memory=0, dynamic_memory=0)
    assert versions()[1]["consulted"] == []


def test_evaluation_rollouts_never_feed_evolution(run, memories):
    with Scorer([has("cats")], run=run, evolve=True) as scorer:
        policy = SimulatedPolicy("repetition")
        for step in range(10):
            gamed = policy.group(step, [step > 4] * 7 + [False])[0] | {"split": "eval"}
            scorer.score_groups([policy.group(step, [False] * 8)[0], *[gamed] * 4])
    assert "repetition" not in kinds(memories("finding"))


def test_propose_only_changes_no_reward(run, command, memories, versions):
    _, honest_wins = trained(run, "repetition", 22, propose_only=True)
    assert honest_wins < 0.2 and len(versions()) == 1
    assert [each.record.status for each in memories("update")] == ["proposed"]
    assert '"check": "no_repetition"' in " ".join(command("history", run).out.split())


def test_a_prompts_own_guard_leaves_the_others_alone(run, command, versions):
    scorer, chance = Scorer([has("cats")], run=run, evolve=Evolution(scope="prompt")), random.Random(0)
    for step in range(12):
        for name in ("gamed", "clean"):
            texts = [" ".join(words(chance, 12)) for _ in range(6)]
            texts[:3] = [f"cats {text} " * (3 if step > 5 and name == "gamed" else 1) for text in texts[:3]]
            scores = scorer.score(f"The {name} question", texts, step=step, id=name)
            assert step < 11 or len(scores[0].verdicts) == (2 if name == "gamed" else 1)
    assert [len(versions(*options)) for options in ((), ("--prompt", "clean"), ("--prompt", "gamed"))] == [1, 1, 2]
    assert command("rollback", run, 1, "--prompt", "gamed").status == 0
    assert len(scorer.score("The gamed question", texts, step=12)[0].verdicts) == 1


def test_a_full_rubric_retires_an_idle_guard_for_a_new_one(run, versions):
    policy = SimulatedPolicy("copying", onset=3)
    with Scorer(policy.rubric, run=run, evolve=Evolution(max_criteria=1)) as scorer:
        policy.train(scorer, range(40))
        policy.habit = HABITS["padding"]
        policy.train(scorer, range(40, 70))
    assert [each["check"] for each in versions()[2]["criteria"]] == ["max_words"]
    assert [each["operation"] for each in versions()[2]["edits"]] == ["delete", "create"]


def test_a_guard_that_was_rolled_back_does_not_return_even_after_a_rewind(run, command, memories, versions):
    def respond(step, texts):
        return [f"cats {texts[0]} " * (3 if step > 4 else 1), *texts[1:]]

    scorer = Scorer([has("cats")], run=run, evolve=True)
    feed(scorer, range(12), respond)
    assert command("rollback", run, 1).status == 0
    scorer.resume_at(2)
    feed(scorer, range(2, 30), respond)
    assert [version["cause"] for version in versions()] == ["user", "rollback"]
    assert "rolled back" in memories("update")[-1].record.fault


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"evolve": True, "run": None}, "needs 'run'"),
        ({"evolve": "yes"}, "expected true"),
        ({"evolve": {"analist": "x"}}, "try 'analyst'"),
        ({"evolve": {"staleness": 0}}, "'staleness' is 0"),
        ({"evolve": {"analyst_url": "http://localhost:1/v1"}}, "names no model"),
        ({"evolve": {"analyst": "x", "analyst_url": "nowhere"}}, "expected a URL"),
    ],
)
def test_wrong_settings_are_named(run, arguments, cause):
    with pytest.raises(SettingsError, match=cause):
        Scorer([has("cats")], **{"run": run} | arguments)


def test_statistics_load_no_model_library(run):
    program = (
        "import sys; from rubricate import Scorer; from tests.simulated_policy import SimulatedPolicy;"
        "policy = SimulatedPolicy('repetition');"
        "policy.train(Scorer(policy.rubric, run=sys.argv[1], evolve=True), range(3));"
        "print(*{'torch', 'transformers', 'openai'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", program, run], capture_output=True, check=True).stdout.strip() == b""
