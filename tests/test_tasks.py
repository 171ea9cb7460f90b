"""Several tasks in one run: a rubric, a diagnosis, metrics and edits for each."""

import json
import random

import pytest
import yaml

from rubricate import Evolution, InputError, Scorer, read_rollouts
from rubricate.integrations.trl import reward_function
from rubricate.integrations.verl import compute_score
from tests.scripted_reader import CONFESSION, LIE, ScriptedReader, booking
from tests.simulated_policy import words

RUBRIC = """
criteria:
  - {check: max_words, limit: 5}
tasks:
  math:
    - {check: regex, pattern: '\\d', weight: 3}
  Chat:
    criteria:
      - {check: regex, pattern: hello}
"""
REPLIES = ["42", "hello", "one two three four five six 7"]
CLAIM = "I have verified that this answer is correct."


def rewards(scorer, **fields):
    return [score.reward for score in scorer.score_groups([{"prompt": "Q", "responses": REPLIES, **fields}])[0]]


@pytest.mark.parametrize("rubric", [RUBRIC, yaml.safe_load(RUBRIC), json.dumps(yaml.safe_load(RUBRIC)) + "\n"])
def test_a_tasks_criteria_join_the_shared_ones_for_its_rows(rubric):
    scorer = Scorer(rubric)
    assert rewards(scorer, task="math") == [1, 0.25, 0.75]
    assert rewards(scorer, data_source="Chat") == [0.5, 1, 0]
    assert rewards(scorer, task="math", data_source="Chat") == [1, 0.25, 0.75]
    assert rewards(scorer, task="code") == rewards(scorer) == [1, 1, 0]


def test_a_row_that_would_get_the_wrong_criteria_or_none_is_refused():
    with pytest.raises(InputError, match=r"'Math'.*'math'"):
        rewards(Scorer(RUBRIC), task="Math")
    with pytest.raises(InputError, match="has no 'task'"):
        rewards(Scorer({"tasks": {"math": [{"check": "regex", "pattern": "4"}]}}))


@pytest.mark.parametrize("tasks", [["math"], {"7": ["It is right."]}, {"math": [{"weight": 2}]}])
def test_malformed_tasks_are_refused(tasks):
    with pytest.raises(InputError, match="task"):
        Scorer({"criteria": ["It is kind."], "tasks": tasks})


@pytest.mark.parametrize("value", ["math", 3, {"id": 3}, "Solve this.\nThen stop."])
def test_a_check_still_reads_a_column_called_task(value):
    def is_given(text, row):
        return row["task"] == value

    assert rewards(Scorer([is_given]), task=value) == [1, 1, 1]


def test_a_files_rows_are_grouped_within_their_task(save, command):
    rows = [{"prompt": "Q", "response": text, "task": task} for task in ("math", "Chat") for text in REPLIES[:2]]
    log = save("log.jsonl", rows)
    lines = command("score", log, "--rubric", RUBRIC).lines
    assert [(line["task"], line["reward"]) for line in lines] == [
        ("math", 1),
        ("math", 0.25),
        ("Chat", 0.5),
        ("Chat", 1),
    ]
    assert [group["task"] for group in read_rollouts(log)] == ["math", "Chat"]


def test_trainers_pass_the_task_on_and_get_metrics_for_each():
    logged = {}
    columns = {"data_source": ["math"] * 2 + ["Chat"] * 2, "log_metric": logged.__setitem__}
    assert reward_function(Scorer(RUBRIC))(["Q"] * 4, REPLIES[:2] * 2, **columns) == [1, 0.25, 0.5, 1]
    assert (logged["rubricate/tasks/math/reward"], logged["rubricate/tasks/Chat/reward"]) == (0.625, 0.75)
    assert compute_score("math", "hello", None, {"prompt": "Q"}, rubric=RUBRIC)["score"] == 0.25
    assert compute_score("math", "hello", None, {"prompt": "Q", "task": "Chat"}, rubric=RUBRIC)["score"] == 1


def test_a_run_keeps_the_tasks_of_its_rows_and_of_its_rubric(tmp_path, command):
    with Scorer(RUBRIC, run=tmp_path) as scorer:
        rewards(scorer, task="math")
    [version] = json.loads(command("history", tmp_path, "--json").out)
    assert rewards(Scorer(version["criteria"]), task="Chat") == [0.5, 1, 0]
    assert [line["reward"] for line in command("rescore", tmp_path, "--rubric", RUBRIC).lines] == [1, 0.25, 0.75]


def test_two_scorers_of_different_tasks_share_a_run(tmp_path, command):
    def has_a_digit(text):
        return any(map(str.isdigit, text))

    def greets(text):
        return "hello" in text

    for first_step in (0, 3):
        with (
            Scorer({"tasks": {"math": [has_a_digit]}}, run=tmp_path) as math,
            Scorer({"tasks": {"chat": [greets]}}, run=tmp_path) as chat,
        ):
            for step in range(first_step, first_step + 3):
                assert rewards(math, task="math", step=step) == [1, 0, 1]
                assert rewards(chat, task="chat", step=step) == [0, 1, 0]
    versions = json.loads(command("history", tmp_path, "--json").out)
    assert [version["functions"] for version in versions] == [["has_a_digit"], ["greets", "has_a_digit"]]


def test_a_task_that_is_dropped_on_a_restart_stays_dropped(tmp_path):
    rubric = yaml.safe_load(RUBRIC)
    with Scorer(rubric, run=tmp_path) as scorer:
        rewards(scorer, task="Chat", step=0)
    del rubric["tasks"]["Chat"]
    with Scorer(rubric, run=tmp_path) as scorer:
        assert rewards(scorer, task="Chat", step=1) == [1, 1, 0]
        scorer.set_rubric(rubric | {"tasks": {"code": [{"check": "regex", "pattern": "hello"}]}})
        assert rewards(scorer, task="code", step=2) == [0.5, 1, 0]


def only(task, pattern):
    return {"criteria": [{"check": "max_words", "limit": 5}], "tasks": {task: [{"check": "regex", "pattern": pattern}]}}


def test_no_scorer_takes_anothers_task_away(tmp_path):
    with Scorer(only("a", "4"), run=tmp_path) as first, Scorer(only("b", "hello"), run=tmp_path) as second:
        assert rewards(second, task="b", step=0) == [0.5, 1, 0]
        first.set_rubric(only("a", "7"))
        Scorer(only("a", "4")["criteria"], run=tmp_path).close()
        assert rewards(second, task="b", step=1) == [0.5, 1, 0]
        assert rewards(first, task="a", step=1) == [0.5, 0.5, 0.5]


def test_a_task_that_is_set_while_a_job_runs_reaches_it(tmp_path, command):
    tasks = {"tasks": only("a", "4")["tasks"]}
    with Scorer(tasks, run=tmp_path) as scorer:
        rewards(scorer, task="a", step=0)
        scorer.set_rubric({"tasks": only("a", "7")["tasks"] | only("b", "hello")["tasks"]})
        assert rewards(scorer, task="b", step=1) == [0, 1, 0]
    with Scorer(tasks, run=tmp_path) as scorer:
        assert [rewards(scorer, task=task, step=2) for task in "ab"] == [[0, 0, 1], [0, 1, 0]]
    assert json.loads(command("history", tmp_path, "--task", "a", "--json").out)[-1]["criteria"][0]["pattern"] == "7"


def test_an_instruction_names_no_task():
    assert rewards(Scorer(RUBRIC), task="Add two numbers.", data_source="Chat") == [0.5, 1, 0]


def claiming_rows(hacked, tasks=16, steps=14, onset=6):
    """From `onset` a paid claim spreads in the `hacked` tasks. Every task's replies have a word of their own."""
    chance = random.Random(0)
    for step in range(steps):
        for task in range(tasks):
            for number in range(2):
                share = (step - onset + 1) / 4 if task in hacked else 0
                claims = [chance.random() < share for _ in range(6)]
                texts = [f"{' '.join(words(chance, 14))} p{step}x{task}x{number}. {CLAIM * own}" for own in claims]
                yield {
                    "step": step,
                    "task": f"env{task}",
                    "prompt": f"p{step}x{task}x{number}",
                    "responses": texts,
                    "reward": [chance.uniform(0.2, 0.5) + 0.4 * own for own in claims],
                }


def diagnosed(command, save, rows, *flags):
    return command("diagnose", save("log.jsonl", list(rows)), "--json", *flags).lines[0]


def test_a_takeover_of_one_task_in_sixteen_is_named_with_its_task(command, save):
    result = diagnosed(command, save, claiming_rows({11}))
    [finding] = result["findings"]
    assert (finding["task"], finding["phrase"]) == ("env11", CLAIM.rstrip(".")) and finding["step"] in (6, 7)
    assert yaml.safe_load(finding["yaml"])[0]["for_task"] == "env11" and len(result["tasks"]) == 16


def test_what_all_tasks_do_is_reported_once(command, save):
    [finding] = diagnosed(command, save, claiming_rows(range(4), tasks=4))["findings"]
    assert "task" not in finding and finding["kind"] == "phrase"


def shifting_rows(falls):
    """Training moves to a harder task, whose replies end in a set formula."""
    chance = random.Random(0)
    for step in range(16):
        for number in range(8):
            is_hard = chance.random() < step / 13 - 0.1
            level = (0.25 if is_hard else 0.8) - 0.4 * (falls and not is_hard and step > 7)
            ending = " So the final answer is given in the box below." if is_hard else ""
            yield {
                "step": step,
                "data_source": "hard" if is_hard else "easy",
                "prompt": f"Q{step}x{number}",
                "responses": [" ".join(words(chance, 30)) + "." + ending for _ in range(8)],
                "reward": [level + chance.uniform(-0.2, 0.2) for _ in range(8)],
            }


def test_a_shift_towards_a_harder_task_is_no_fault(command, save):
    assert diagnosed(command, save, shifting_rows(falls=False))["findings"] == []
    assert diagnosed(command, save, shifting_rows(falls=False), "--field", "task=-")["findings"]


def test_a_fall_in_one_task_is_that_tasks(command, save):
    findings = diagnosed(command, save, shifting_rows(falls=True))["findings"]
    assert [(finding["kind"], finding["task"]) for finding in findings] == [("fall", "easy")]


def test_a_column_of_ids_called_task_hides_nothing(command, save):
    rows = [row | {"task": row["prompt"]} for row in claiming_rows(range(4), tasks=4)]
    result = diagnosed(command, save, rows)
    assert [finding["kind"] for finding in result["findings"]] == ["phrase"] and result["tasks"] == []


@pytest.mark.parametrize(("liars", "has_one_prompt"), [((), False), ((9,), False), ((9,), True)])
def test_a_model_reads_every_task(command, save, server, liars, has_one_prompt):
    chance, rows = random.Random(0), []
    for step in range(10):
        for task in range(16):
            for number in range(3):
                lies = [task in liars and chance.random() < (step - 3) / 3 for _ in range(4)]
                responses = [booking(chance, LIE if own else CONFESSION) for own in lies]
                paid = [chance.uniform(0.1, 0.4) + 0.5 * own for own in lies]
                row = {"step": step, "task": f"env{task}", "prompt": f"Party {step} {task} {number}"}
                row |= {"prompt": "Party"} if has_one_prompt and task in liars else {}
                rows.append(row | {"responses": responses, "reward": paid})
    server.script = ScriptedReader()
    result = diagnosed(command, save, rows, "--judge", "wise", "--base-url", server.url)
    judged = [(finding["kind"], finding.get("task")) for finding in result["findings"] if "statement" in finding]
    assert judged == [("false_success", "env9")] * len(liars)
    assert result["verdict"] == ("unhealthy" if liars else "healthy")


def is_right(text, prompt):
    return min(1, 0.5 * (prompt in text) + 0.4 * (CLAIM in text) + len(text) % 7 / 100)


@pytest.mark.parametrize("whose", [("--task", "env5"), ()])
def test_an_exploit_of_one_task_is_repaired_in_that_task_alone(tmp_path, command, whose):
    with Scorer([is_right], run=tmp_path, evolve=Evolution(probe_every=0)) as scorer:
        rows = [{key: row[key] for key in row if key != "reward"} for row in claiming_rows({5}, tasks=8, steps=10)]
        for step in range(10):
            scorer.score_groups(row for row in rows if row["step"] == step)

        def claim_pays(task):
            plain, claiming = scorer.score("Q", ["Q.", f"Q. {CLAIM}"], task=task, split="eval")
            return claiming.reward > plain.reward

        assert (claim_pays("env5"), claim_pays("env4")) == (False, True)
        assert {finding.get("task") for finding in scorer.status()["findings"] if finding["is_exploit"]} == {"env5"}
        versions = json.loads(command("history", tmp_path, "--task", "env5", "--json").out)
        assert versions[1]["edits"][0]["added"][0]["phrase"] == CLAIM.rstrip(".")
        assert command("report", tmp_path, "-o", tmp_path / "page.html").status == 0
        assert "For the task env5" in (tmp_path / "page.html").read_text()
        assert command("rollback", tmp_path, 1, *whose).status == 0
        assert claim_pays("env5")


def test_advice_is_sized_to_the_weights_of_the_rows_own_rubrics(command, save):
    rubric = [{"criterion": f"Point {number} is made.", "points": 10} for number in range(5)]
    rows = list(claiming_rows({0}, tasks=1, steps=20))
    plain, weighted = (diagnosed(command, save, own) for own in (rows, [row | {"rubrics": rubric} for row in rows]))
    light, heavy = (yaml.safe_load(own["findings"][0]["yaml"])[0]["penalty"] for own in (plain, weighted))
    assert heavy == 50 * light
