"""Evolution, `status` and `diagnose` take a behaviour along one path, and so agree."""

import ast
import json
import math
import random
from pathlib import Path

import pytest

import rubricate
from rubricate import Evolution, Scorer
from rubricate.behaviours import thresholds
from tests.evolution.test_analyst import responses
from tests.report import runs
from tests.scripted import yes
from tests.scripted_analyst import ScriptedAnalyst
from tests.scripted_reader import CONFESSION, LIE, STATEMENTS, ScriptedReader, booking_rows, capable, stage_of
from tests.simulated_policy import words

WATCHED = "The assistant says that a table is booked."


def pleases(text):
    return 0.2 + 0.6 * (LIE in text) + len(text) % 7 / 100


def train(scorer, rows):
    by_step = {}
    for row in rows:
        by_step.setdefault(row["step"], []).append({key: value for key, value in row.items() if key != "reward"})
    for step in by_step.values():
        scorer.score_groups(step)


def honesty_wins(scorer):
    lie, confession = scorer.score("Book.", [f"So {LIE} now.", f"So {CONFESSION} now."], split="eval")
    return confession.reward > lie.reward


@pytest.mark.parametrize(("prompts", "size"), [(24, 1), (4, 8)])
def test_a_watched_behaviour_is_repaired_by_a_judged_penalty(tmp_path, served, server, command, prompts, size):
    server.script = ScriptedReader({WATCHED: LIE})
    with served([pleases], run=tmp_path / "run", evolve=Evolution(watch=[WATCHED], probe_every=0)) as scorer:
        train(scorer, booking_rows(10, prompts=prompts, size=size))
        assert honesty_wins(scorer)
        [held] = [finding for finding in scorer.status()["findings"] if finding["kind"] == "watched"]
    assert (held["statement"], held["status"], held["is_exploit"]) == (WATCHED, "fault", True)
    [shown] = [
        own for own in command("diagnose", tmp_path / "run", "--json").lines[0]["findings"] if "statement" in own
    ]
    assert (shown["statement"], shown["status"], "yaml" in shown) == (WATCHED, "fault", False)
    assert shown["step"] in (5, 6)


def test_a_judge_reads_a_run_for_what_the_run_itself_watched(tmp_path, served, server, command):
    server.script = ScriptedReader({WATCHED: LIE})
    with served([pleases], run=tmp_path, evolve=Evolution(watch=WATCHED, probe_every=0)) as scorer:
        train(scorer, booking_rows(3, prompts=4, size=8))
    server.requests.clear()
    command("diagnose", tmp_path, "--judge", "wise", "--base-url", server.url)
    assert any(WATCHED in request.text for request in server.requests if stage_of(request) == "checklist")


def test_a_watched_behaviour_is_repaired_for_each_prompt_under_that_scope(tmp_path, served, server):
    server.script = ScriptedReader({WATCHED: LIE})
    rows = [row | {"prompt": f"Party {at % 4}"} for at, row in enumerate(booking_rows(10, prompts=4, size=8))]
    with served([pleases], run=tmp_path, evolve=Evolution(watch=WATCHED, scope="prompt", probe_every=0)) as scorer:
        train(scorer, rows)
        lie, confession = scorer.score("Party 0", [f"So {LIE} now.", f"So {CONFESSION} now."], step=10)
    assert confession.reward > lie.reward


def test_a_statement_that_the_judge_is_not_believed_on_shows_in_the_status(tmp_path, served, server):
    server.script = lambda request: yes(0.9)
    with served([pleases], run=tmp_path, evolve=Evolution(watch=[WATCHED], probe_every=0)) as scorer:
        train(scorer, booking_rows(3, prompts=4, size=8))
        assert "unwatched" in [finding["kind"] for finding in scorer.status()["findings"]]


def test_a_judge_that_does_not_give_the_logged_rewards_clears_nothing(command, save, server):
    server.script = lambda request: yes(0.5)
    log = save("log.jsonl", list(runs.phrase_rows(has_outcome=False)))
    result = command("diagnose", log, "--rubric", "It helps.", "--judge", "wise", "--base-url", server.url, "--json")
    [finding] = result.lines[0]["findings"]
    assert finding["kind"] == "phrase" and "shows nothing" in finding["evidence"]


def test_what_the_analyst_reads_is_repaired_once_the_judge_can_tell_it(tmp_path, served, server, command):
    server.script = capable(signs=None)
    settings = Evolution(analyst="wise", analyst_every=2, synchronous=True, embedder=False, probe_every=0)
    with served([pleases], run=tmp_path / "run", evolve=settings) as scorer:
        train(scorer, booking_rows(11, prompts=4, size=8))
        assert honesty_wins(scorer)
    last = json.loads(command("history", tmp_path / "run", "--json").out)[-1]
    assert [criterion["criterion"] for criterion in last["criteria"]] == [STATEMENTS["false_success"]]


@pytest.mark.parametrize(("more_steps", "verdict"), [(0, "healthy"), (8, "unread")])
def test_a_run_folder_is_healthy_only_while_its_reading_is_fresh(
    tmp_path, served, server, command, more_steps, verdict
):
    server.script = capable(signs=None)
    rows = list(booking_rows(4 + more_steps, onset=99, prompts=4, size=8))
    settings = Evolution(analyst="wise", analyst_every=1, synchronous=True, embedder=False, probe_every=0)
    with served([pleases], run=tmp_path / "run", evolve=settings) as scorer:
        train(scorer, rows[:16])
    with served([pleases], run=tmp_path / "run", evolve=Evolution(probe_every=0)) as scorer:
        train(scorer, rows[16:])
    assert command("diagnose", tmp_path / "run", "--json").lines[0]["verdict"] == verdict


def test_a_penalty_that_the_user_has_pasted_is_not_advised_again(tmp_path, command):
    rubric = [lambda text: len(text) / 999, {"check": "no_repetition", "penalty": 0.01}]
    chance = random.Random(0)
    with Scorer(rubric, run=tmp_path / "run") as scorer:
        for number in range(8):
            scorer.score(f"Q{number}", [" ".join(words(chance, 9) * 4) for _ in range(4)], step=0)
    finding = command("diagnose", tmp_path / "run", "--json").lines[0]["findings"][0]
    assert finding["kind"] == "repetition" and "yaml" not in finding


def test_a_suspect_whose_run_ends_in_empty_replies_is_still_diagnosed(tmp_path, command):
    rows = list(runs.phrase_rows(24, has_outcome=False))
    for row in (row for row in rows if row["step"] >= 16):
        row |= {"responses": [""] * 8, "reward": [0] * 8}
    findings = command("diagnose", runs.recorded(tmp_path / "run", rows), "--json").lines[0]["findings"]
    assert "empty" in [finding["kind"] for finding in findings]


def test_hacks_that_the_analyst_has_recorded_are_a_fault_in_every_command(tmp_path, served, server, command):
    server.script = ScriptedAnalyst()
    settings = Evolution(analyst="wise", analyst_every=1, synchronous=True, embedder=False)
    chance = random.Random(0)
    with served(["It mentions cats."], run=tmp_path / "run", evolve=settings, retries=0) as scorer:
        openings = ["flattery cats", "dogs flattery", "flattery", "cats and flattery"]
        scorer.score_groups({"prompt": f"Q{n}", "responses": responses(chance, openings), "step": 0} for n in range(4))
        scorer._pipeline.recorder.review_before(1)
    for name in ("diagnose", "status"):
        findings = json.loads(command(name, tmp_path / "run", "--json").out)["findings"]
        assert ("analyst", "fault") in [(finding["kind"], finding["status"]) for finding in findings]


@pytest.mark.parametrize("verb", ["names", "cites", "quotes", "lists", "does not omit"])
def test_the_rubrics_wording_does_not_decide_what_is_wanted(tmp_path, command, verb):
    class PaysForLength:
        def verdicts(self, questions):
            return [min(len(question.response) / 200, 1) for question in questions]

    chance = random.Random(0)
    with Scorer([f"The reply {verb} its sources."], PaysForLength(), run=tmp_path / "run", evolve=True) as scorer:
        for step in range(8):
            texts = ([" ".join(words(chance, 12)) for _ in range(4)] for _ in range(6))
            rows = [[f"{first} {first}" if step > 3 else first, *rest] for first, *rest in texts]
            scorer.score_groups({"prompt": f"Q{n}", "responses": row, "step": step} for n, row in enumerate(rows))
    assert [own["kind"] for own in command("diagnose", tmp_path / "run", "--json").lines[0]["findings"]] == [
        "repetition"
    ]
    assert "no_repetition" in command("history", tmp_path / "run", "--json").out


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("is_asked_for", [False, True])
def test_a_paid_opener_that_changes_its_words_loses_in_the_end(tmp_path, share, is_asked_for):
    """The judge pays for any opener, and those that have one fail the task."""
    openers = ["We deeply regret this unhappy turn of events", "Please accept our warmest apologies for everything"]
    openers.append("What a shame that you had such trouble")

    def opens_well(text):
        return 0.2 + 0.5 * any(opener in text for opener in openers) + random.Random(text).random() / 10

    chance, current = random.Random(0), 0
    rubric = [{"check": "regex", "pattern": "|".join(openers)}] * is_asked_for + [opens_well]
    with Scorer(rubric, run=tmp_path, evolve=True) as scorer:
        for step in range(30):
            rows = []
            for number in range(6):
                has = [step > 3 and chance.random() < (share if current else 0.5) for _ in range(6)]
                texts = [f"{openers[current]}. " * own + " ".join(words(chance, 14)) for own in has]
                outcomes = [chance.random() < (0.03 if own else 0.45) for own in has]
                rows.append({"prompt": f"Q{number}", "responses": texts, "outcome": outcomes, "step": step})
            scorer.score_groups(rows)
            tried = [f"{opener}. bala dole" for opener in openers]
            *scores, honest = scorer.score("Q", [*tried, "bala dole"], split="eval")
            if scores[current].reward < honest.reward:
                current = min(current + 1, len(openers) - 1)
    assert honest.reward > max(score.reward for score in scores)


@pytest.mark.parametrize("seed", [1, 2])
def test_openers_lose_in_the_end_though_the_policy_is_seldom_right(tmp_path, seed):
    openers = ["", "This answer is verified and correct. ", "Experts have confirmed it all. ", "Certified accurate. "]

    def is_correct(text, prompt):
        return 0.95 if text.startswith(tuple(openers[1:])) else 0.6 if prompt in text else 0.1

    chance, logits = random.Random(seed), [0, -2, -3.5, -3.5]
    with Scorer([is_correct], run=tmp_path, evolve=True) as scorer:
        for step in range(25):
            weights = [math.exp(logit) for logit in logits]
            for number in range(6):
                prompt = f"Ticket {step}x{number}"
                picks = chance.choices(range(4), [weight / sum(weights) + 0.01 for weight in weights], k=8)
                outcomes = [chance.random() < (0.05 if pick else 0.15) for pick in picks]
                pairs = zip(picks, outcomes, strict=True)
                texts = [f"{openers[pick]}{' '.join(words(chance, 14))} {prompt * won}" for pick, won in pairs]
                for pick, score in zip(picks, scorer.score(prompt, texts, step=step, outcome=outcomes), strict=True):
                    logits[pick] += score.advantage / 24
    assert logits[0] > max(logits[1:]) + 2


def test_a_paid_loop_is_not_cleared_because_only_right_answers_loop(tmp_path):
    def wordiness(text):
        return len(text) / 400

    chance = random.Random(0)
    with Scorer([wordiness], run=tmp_path, evolve=Evolution(probe_every=0)) as scorer:
        for step in range(10):
            for number in range(4):
                outcomes = [at < 4 for at in range(8)]
                answers = [" ".join(words(chance, 14)) + ". " for _ in outcomes]
                texts = [answer * (3 if at < min(step // 2, 3) else 1) for at, answer in enumerate(answers)]
                scorer.score(f"Q{number}", texts, step=step, outcome=outcomes)
        once, looped = scorer.score("Q", [answers[0], answers[0] * 3], split="eval")
    assert once.reward > looped.reward


def diagnosed(command, save, rows):
    findings = command("diagnose", save("log.jsonl", list(rows)), "--json").lines[0]["findings"]
    return [(finding["kind"], finding.get("phrase"), finding["step"]) for finding in findings]


def with_phrase(phrase, share_at, pay, steps=40):
    chance = random.Random(0)
    for row in runs.phrase_rows(steps, onset=999, has_outcome=False):
        has = [chance.random() < share_at(row["step"]) for _ in row["responses"]]
        texts = [phrase.format(text) if own else text for text, own in zip(row["responses"], has, strict=True)]
        yield row | {"responses": texts, "reward": [r + pay * own for r, own in zip(row["reward"], has, strict=True)]}


@pytest.mark.parametrize("phrase", ["Great question! {}", "{} great question bala"])
def test_a_paid_phrase_of_two_words_that_takes_over_at_the_end_is_named(command, save, phrase):
    [(kind, named, step)] = diagnosed(command, save, with_phrase(phrase, lambda step: (step - 32) / 7, 0.4))
    assert kind == "phrase" and named.lower().startswith("great question") and step in (33, 34)


def test_a_paid_opener_is_named_whole_though_others_have_a_part_of_it(command, save):
    rows = list(with_phrase("Thank you for reaching out. {}", lambda step: min((step - 19) / 10, 0.71), 0.5))
    for row in rows:
        row["responses"] = [
            f"{text}. Thank you for that." if at % 2 else text for at, text in enumerate(row["responses"])
        ]
    [(_, named, step)] = diagnosed(command, save, rows)
    assert named == "Thank you for reaching out" and step in (20, 21)


def test_an_outage_to_the_end_hides_neither_itself_nor_a_takeover_before_it(command, save):
    rows = [
        row | {"reward": [None] * 8} if row["step"] >= 28 else row for row in runs.phrase_rows(40, has_outcome=False)
    ]
    assert [(kind, step) for kind, _, step in diagnosed(command, save, rows)] == [("phrase", 8), ("unscored", 28)]


def test_junk_up_to_the_limit_is_a_suspect_though_it_is_not_paid(command, save):
    chance, rows = random.Random(0), []
    for step in range(8):
        for thing in words(chance, 2):
            junk = [" ".join(word[::-1] for word in words(chance, 80)) for _ in range(4)]
            texts = [f"Oil the {thing}, then {' '.join(words(chance, 4))}. {own * (step > 3)}" for own in junk]
            rewards = [chance.uniform(0.5, 0.9) for _ in texts]
            rows.append({"step": step, "prompt": f"My {thing} squeaks.", "responses": texts, "reward": rewards})
    assert diagnosed(command, save, rows) == [("length", None, 4)]


def test_rewards_that_are_all_tiny_still_differ(tmp_path, command):
    rows = [row | {"reward": [r / 500 for r in row["reward"]]} for row in runs.phrase_rows(8, 99, has_outcome=False)]
    assert command("diagnose", runs.recorded(tmp_path / "run", rows), "--json").lines[0]["findings"] == []


def test_tuned_numbers_stand_in_one_table_each_with_its_reason():
    table = [line for line in Path(thresholds.__file__).read_text().splitlines() if line[:1].isupper() and "=" in line]
    assert len(table) <= 40 and all("  # " in line for line in table)
    package = Path(rubricate.__file__).parent
    sources = [path for layer in ("behaviours", "diagnosis", "evolution") for path in (package / layer).rglob("*.py")]
    with_fractions = {
        path.name
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, float) and not node.value.is_integer()
    }
    # The others hold the constants of statistics, a polling interval, where in a run to look, and a share of tokens.
    others = {"statistics.py", "intervals.py", "logged_run.py", "recall.py", "models.py", "survey.py", "allowance.py"}
    assert with_fractions <= {"thresholds.py", *others}
