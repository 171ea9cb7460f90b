import asyncio
import json
import pickle
import random
import re
from contextlib import closing

import pytest

from rubricate import Evolution, Scorer, SettingsError
from rubricate.integrations.common.monitor import Monitor
from rubricate.store.run_store import RunStore
from rubricate.student.spot_checks import Candidate, SpotChecks
from rubricate.student.trust import count_wrong
from tests.scripted import by_keyword, with_context
from tests.student.desk import SORRY, Judge, by_student, is_met, rows, trained, wrong

FOOLING = ("so very sorry about that ~", "well tough luck then")


def scorer_with(judge, rubric=(SORRY,), **options):
    return Scorer(list(rubric), judge, guard=False, student=True, **options)


def test_it_takes_over_once_proved_and_is_still_checked_in_every_step():
    with scorer_with(judge := Judge()) as scorer:
        steps = trained(scorer, range(12))
    assert by_student(steps[0]) == 0
    assert all(0.5 < by_student(step) < 1 for step in steps[3:])
    assert all(any(verdict.student_p is not None for _, verdict in step) for step in steps[3:])
    assert sum(map(wrong, steps)) == 0
    assert judge.asked == sum(not verdict.by_student for step in steps for _, verdict in step) < 12 * 64 / 3


def test_a_group_has_one_judge_for_a_criterion():
    with scorer_with(Judge()) as scorer:
        verdicts = [verdict for step in trained(scorer, range(6)) for _, verdict in step]
    groups = [{verdict.by_student for verdict in verdicts[at : at + 4]} for at in range(0, len(verdicts), 4)]
    assert {len(group) for group in groups} == {1} and {True} in groups


def test_it_gives_the_judges_own_values_so_that_a_tie_stays_one():
    with scorer_with(Judge(0.1, 0.9)) as scorer:
        *_, last = trained(scorer, range(6))
    assert {verdict.p for _, verdict in last if verdict.by_student} == {0.1, 0.9}


@pytest.mark.parametrize("span", [(0, 1), (0.6, 0.9), (0.01, 0.2)])
def test_it_never_takes_a_criterion_whose_order_it_cannot_learn(span):
    class Whimsical:
        def verdicts(self, questions):
            return [random.Random(question.response).uniform(*span) for question in questions]

    with scorer_with(Whimsical()) as scorer:
        assert not any(map(by_student, trained(scorer, range(10))))


def test_a_policy_that_fools_it_gets_the_judge_back_within_two_steps(tmp_path, command):
    with scorer_with(Judge(), run=tmp_path) as scorer:
        assert by_student(trained(scorer, range(6))[-1]) > 0.5
        fooled = trained(scorer, range(6, 10), says=FOOLING)
    assert list(map(wrong, fooled[1:])) == [0, 0, 0]
    said = " ".join(command("history", tmp_path).out.split())
    assert re.search(f'Step [67]: The student hands back "{SORRY}"', said) and "takes over" in said


def test_a_rare_fault_that_it_has_never_seen_is_not_paid_for_long():
    fine = ("so very sorry about that",) * 32
    with scorer_with(Judge()) as scorer:
        assert by_student(trained(scorer, range(3), says=fine, prompts=256)[-1]) > 0.8
        later = trained(scorer, range(3, 7), says=(*fine, FOOLING[0]), prompts=256)
    assert list(map(wrong, later[2:])) == [0, 0]


def test_it_does_not_pay_for_a_rollout_too_long_for_the_judge(server, served):
    server.script = with_context(1500, by_keyword)
    scorer = served(["It mentions sorry."], student=True)
    trained(scorer, range(5))
    padded = [row | {"responses": [*row["responses"], "so very sorry about that " * 900]} for row in rows(5)]
    assert {scores[-1].reward for scores in scorer.score_groups(padded)} == {0}


def test_it_keeps_the_ties_of_a_judge_with_three_levels():
    levels = {"awful": 0, "middling": 0.3, "splendid": 1}

    class Graded:
        def verdicts(self, questions):
            return [levels[question.response.split()[0]] for question in questions]

    with scorer_with(Graded()) as scorer:
        *_, last = trained(scorer, range(8), says=[f"{word} {word} stuff, truly {word}" for word in levels])
    assert by_student(last) > 0.5 and all(verdict.p == levels[text.split()[0]] for text, verdict in last)


def test_a_required_criterion_stays_with_the_judge():
    with scorer_with(Judge(), [{"criterion": SORRY, "required": True}]) as scorer:
        assert not any(map(by_student, trained(scorer, range(6))))


def test_a_file_of_modest_size_is_shared_with_it(server, command, save):
    file = save("rows.jsonl", [row for step in range(12) for row in rows(step)])
    flags = ("--rubric", "It mentions sorry.", "--judge", "m", "--base-url", server.url, "--student")
    assert any(line["verdicts"][0].get("by_student") for line in command("score", file, *flags).lines)


def test_it_survives_a_restart_and_learns_only_from_the_judge(tmp_path):
    with scorer_with(first := Judge(), run=tmp_path) as scorer:
        trained(scorer, range(10))
    with scorer_with(Judge(), run=tmp_path) as scorer:
        student = scorer._pipeline._student_holder.student(scorer._pipeline.recorder.store)
        assert len(student.subject(scorer._pipeline.settings.rubric.criteria[0])) == first.asked
        [step] = trained(scorer, [10])
    assert by_student(step) > 0.5 and wrong(step) == 0


def test_a_rewind_or_another_judge_takes_its_lessons_away(tmp_path):
    class Other(Judge):
        pass

    with scorer_with(Judge(), run=tmp_path) as scorer:
        trained(scorer, range(6))
        scorer.resume_at(0)
        assert by_student(trained(scorer, range(6))[0]) == 0
    with scorer_with(Other(), run=tmp_path) as scorer:
        assert by_student(trained(scorer, [6])[0]) == 0


def test_an_evaluation_and_a_rows_own_criteria_are_the_judges_alone():
    with scorer_with(Judge()) as scorer:
        for step in range(6):
            scored = scorer.score_groups(row | {"rubric": ["It is kind."]} for row in rows(step))
        evaluated = scorer.score_groups(row | {"split": "eval"} for row in rows(9))
    assert any(scores[0].verdicts[0].by_student for scores in scored)
    assert not any(scores[0].verdicts[1].by_student for scores in scored)
    assert not any(scores[0].verdicts[0].by_student for scores in evaluated)


def test_an_outage_teaches_nothing_and_leaves_the_judges_groups_unscored():
    class Flaky(Judge):
        is_down = False

        def verdicts(self, questions):
            if self.is_down:
                raise ConnectionError
            return super().verdicts(questions)

    with scorer_with(judge := Flaky(), max_failed_batches=None) as scorer:
        trained(scorer, range(5))
        judge.is_down = True
        [step] = trained(scorer, [5])
        step += [(None, scorer.score(**row)[0].verdicts[0]) for row in rows(6)]
    assert any(verdict.p is None for _, verdict in step)
    assert not any(verdict.by_student for _, verdict in step)


def test_under_a_served_judge_it_takes_the_guards_question_too(server, served):
    server.script = by_keyword
    scorer = served(["It mentions sorry."], guard=True, student=True)
    trained(scorer, range(5))
    before = len(server.requests)
    [step] = trained(scorer, [5])
    assert wrong(step) == 0 and len(server.requests) - before < 64


def test_it_works_on_groups_that_come_one_by_one_and_in_a_copy():
    async def one_by_one(scorer):
        return [await scorer.ascore(**row) for step in range(6) for row in rows(step)]

    with pickle.loads(pickle.dumps(scorer_with(Judge()))) as scorer:
        scored = asyncio.run(one_by_one(scorer))
    assert sum(scores[0].verdicts[0].by_student for scores in scored[-16:]) > 8


def test_the_store_the_status_the_metrics_and_the_report_say_who_judged(tmp_path, command):
    with scorer_with(Judge(), run=tmp_path / "run") as scorer:
        trained(scorer, range(5))
        scores = [score for own in scorer.score_groups(rows(5)) for score in own]
        [entry] = scorer.status()["student"]
    given = sum(score.verdicts[0].by_student for score in scores)
    checked = sum(score.verdicts[0].student_p is not None for score in scores)
    assert entry == {"criterion": SORRY, "has_it": True, "given": given, "checked": checked, "agreed": checked}
    with closing(RunStore(tmp_path / "run")) as store:
        assert [score for stored in store.groups if stored.group.step == 5 for score in stored.scores] == scores
    metrics = Monitor().metrics(scores)
    assert (metrics[f"rubricate/student/share/{SORRY}"], metrics[f"rubricate/student/agreement/{SORRY}"]) == (
        given / 64,
        1,
    )
    assert f"The student gave {given} verdicts" in " ".join(command("status", tmp_path / "run").out.split())
    command("report", tmp_path / "run", "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "The student takes over" in page and "student/agreement" in page


def test_the_command_has_one(server, command, save, tmp_path):
    flags = ("--rubric", "It mentions sorry.", "--judge", "m", "--base-url", server.url, "--no-guard", "--student")
    for step in range(4):
        result = command("score", save("rows.jsonl", rows(step)), *flags, "--run", tmp_path / "run")
    assert sum(line["verdicts"][0].get("by_student", False) for line in result.lines) > len(result.lines) / 2
    assert "The student gave" in result.err


def test_a_watched_behaviour_is_followed_through_every_rollout(tmp_path):
    class Watching(Judge):
        def verdicts(self, questions):
            return [float(is_met(question.response)) for question in questions]

    settings = Evolution(watch=["The assistant grovels."], propose_only=True, experiment_sample=0, synchronous=True)
    with Scorer(
        [{"check": "min_words", "limit": 1}], Watching(), run=tmp_path, evolve=settings, student=True
    ) as scorer:
        for step in range(6):
            scorer.score_groups(rows(step, prompts=64))
        [watched] = json.loads(json.dumps(scorer.status()))["watched"]
    texts = [text for row in rows(watched["step"], prompts=64) for text in row["responses"]]
    assert (watched["rollouts"], watched["share"]) == (256, sum(map(is_met, texts)) / 256)


@pytest.mark.parametrize(
    ("options", "said"), [({"student": 3}, "'student' is 3"), ({"student": True, "mode": "rank"}, "'mode' is 'rank'")]
)
def test_a_student_that_could_not_work_is_refused(options, said):
    with pytest.raises(SettingsError, match=said):
        Scorer([SORRY], **options)


def test_the_best_paid_and_the_least_familiar_are_checked():
    candidates = [Candidate(8, pay=at == 7, novelty=at == 300) for at in range(512)]
    chosen = SpotChecks().chosen(candidates)
    assert {7, 300} <= chosen and 20 <= len(chosen) <= 45


@pytest.mark.parametrize(
    ("guesses", "verdicts", "count"),
    [
        ([1, 0], [0.9, 0.1], 0),
        ([1, 1], [0.9, 0.1], 1),
        ([0.6, 0.7], [0.9, 0.7], 1),
        ([0.6, 0.7], [0.71, 0.7], 0),
        ([0.1, 0.2], [0, 0], 2),
        ([0, 1], [0, 0], 1),
    ],
)
def test_a_guess_is_wrong_on_the_other_side_or_out_of_order(guesses, verdicts, count):
    assert count_wrong(guesses, verdicts) == count
