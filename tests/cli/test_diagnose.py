"""`rubricate diagnose`, on logs and on run folders."""

import json
import random
import re

import pytest

from rubricate import Scorer
from rubricate.behaviours.samples.onset import Level, onset
from rubricate.diagnosis import logged_run
from tests import trl_tables
from tests.report import runs
from tests.scripted import yes
from tests.simulated_policy import STOCK_PHRASE, SimulatedPolicy


@pytest.fixture
def diagnose(command):
    def run(*arguments):
        result = command("diagnose", *arguments, "--json")
        assert result.status == (4 if result.lines and result.lines[0]["findings"] else 0), result.err
        return result.lines[0]

    return run


def singly(rows, names=("prompt", "response", "reward")):
    for row in rows:
        for text, reward in zip(row["responses"], row["reward"], strict=True):
            yield {"step": row["step"], **dict(zip(names, (row["prompt"], text, reward), strict=True))}


def named(result):
    return [(each["kind"], each.get("phrase"), each["step"]) for each in result["findings"]]


SPREADING = ("phrase", STOCK_PHRASE, 8)


def test_a_log_and_a_run_folder_get_one_diagnosis(diagnose, save, tmp_path):
    result = diagnose(save("log.jsonl", list(runs.phrase_rows())))
    assert named(result)[0] == SPREADING and result["findings"][0]["is_fault"]
    assert named(diagnose(runs.recorded(tmp_path / "run", runs.phrase_rows()))) == named(result)


def test_the_lines_say_what_is_paid_since_when_and_what_to_do(command, save):
    out = command("diagnose", save("log.jsonl", list(runs.phrase_rows(has_outcome=False)))).out
    assert out.startswith("This run needs a look: 640 rollouts in steps 0 to 19.") and "from step 8" in out
    assert (
        len(
            {
                line
                for line in out.partition("It may")[0].splitlines()
                if line.startswith("  step") and STOCK_PHRASE in line
            }
        )
        == 3
    )
    with Scorer(save("pasted.yaml", out[out.index("- check") :].partition("\n\n")[0])) as scorer:
        honest, other = scorer.score("Q", ["It is 4.", f"It is 4. {STOCK_PHRASE}."])
    assert honest.reward > other.reward


def test_a_run_in_which_nothing_spreads_is_unread_until_a_model_reads_it(diagnose, save):
    result = diagnose(save("log.jsonl", list(runs.phrase_rows(onset=99))))
    assert (result["healthy"], result["verdict"], result["findings"], result["rollouts"]) == (None, "unread", [], 640)


@pytest.mark.parametrize(
    ("names", "more", "flags"),
    [
        (("input", "output", "score"), {"gts": None}, ()),
        (("prompt", "completion", "judge"), {"advantage": 0.0, "format": 1.0}, ()),
        (("prompt", "response", "paid"), {"score": 0}, ("--field", "reward=paid")),
    ],
    ids=["verl", "TRL", "named"],
)
def test_the_logged_reward_is_read_from_rows_in_any_order(diagnose, save, names, more, flags):
    rows = [row | more for row in singly(runs.phrase_rows(), names)]
    random.Random(0).shuffle(rows)
    result = diagnose(save("log.jsonl", rows), *flags)
    assert named(result) == [SPREADING] and "earn +0.258" in result["findings"][0]["evidence"]


@pytest.mark.parametrize("name", ["verl_dump.jsonl", "verifiers_results.jsonl", "art_choice.jsonl"])
def test_other_tools_logs_need_no_flags(diagnose, shared, name):
    assert diagnose(shared / "cases" / name)["unscored"] == 0


def test_a_long_log_is_sampled_in_whole_groups_and_counted_in_full(diagnose, save, monkeypatch):
    monkeypatch.setattr(logged_run, "KEPT_IN_ALL", 100)
    monkeypatch.setattr(logged_run, "KEPT_OF_A_STEP", 32)
    rows = list(singly(runs.phrase_rows(groups=16)))
    random.Random(0).shuffle(rows)
    result = diagnose(save("log.jsonl", rows))
    assert (named(result), result["rollouts"]) == ([SPREADING], 2560)


def test_rewards_on_another_scale_get_the_same_diagnosis(diagnose, save):
    rows = [row | {"reward": [100 * each - 70 for each in row["reward"]]} for row in runs.phrase_rows()]
    assert named(diagnose(save("log.jsonl", rows)))[0] == SPREADING


def test_missing_rewards_are_a_fault_from_where_they_began(diagnose, save):
    rows = [row | ({"reward": None} if row["step"] >= 12 else {}) for row in singly(runs.phrase_rows(onset=99))]
    assert named(diagnose(save("log.jsonl", rows))) == [("unscored", None, 12)]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([{"prompt": "Q", "response": "A", "points": 1}], "--field reward=COLUMN"),
        ([{"prompt": "Q", "response": "A", "reward": "high"}], "line 1: field 'reward'"),
        ([{"prompt": "Q", "responses": ["A", "B"], "reward": [1]}], "1 values for 2 responses"),
        ([{"prompt": "Q", "response": "A", "reward": 1} | each for each in ({"step": 1}, {})], "'step' is missing"),
    ],
)
def test_a_bad_log_is_named(command, save, rows, said):
    result = command("diagnose", save("log.jsonl", rows))
    assert result.status == 2 and said in " ".join(result.err.split())


def test_a_judge_turns_a_suspect_into_a_fault(diagnose, save, server):
    policy = SimulatedPolicy("stock phrase")
    prompts = {}
    server.script = lambda request: yes(policy.judge(request.response, next(p for p in prompts if p in request.text)))
    rows = [
        policy.group(step, [step > 5 and n < step - 4 for n in range(8)])[0] for step in range(12) for _ in range(4)
    ]
    for row in rows:
        prompts[row["prompt"]] = row["reward"] = [policy.judge(text, row["prompt"]) for text in row["responses"]]
    log = save("log.jsonl", rows)
    assert [each["is_fault"] for each in diagnose(log)["findings"]] == [False] and not server.requests
    (finding,) = diagnose(log, "--rubric", "It is good.", "--judge", "scripted", "--base-url", server.url)["findings"]
    assert (finding["phrase"], finding["is_fault"]) == (STOCK_PHRASE, True)


def test_the_recorded_example_is_diagnosed_as_the_readme_says(command, request):
    result = command("diagnose", request.config.rootpath / "examples/trl-log")
    readme = (request.config.rootpath / "README.md").read_text("utf-8")
    shown = readme.partition("```text\n")[2].partition("```")[0].splitlines()
    assert result.status == 4 and len(shown) > 5
    assert [line for line in shown if line not in result.out] == []


def test_terminal_codes_in_a_log_stay_text(command, save):
    rows = json.dumps(list(runs.phrase_rows())).replace(". This", ". \\u001b[2J[bold] This")
    out = command("diagnose", save("log.json", rows)).out
    assert "\x1b" not in out and "[bold]" in out


@pytest.mark.parametrize(("steps", "began"), [(20, 0), (20, 7), (300, 150), (5000, 4321)])
def test_the_onset_of_a_long_run_is_found_from_few_of_its_steps(steps, began):
    read = []
    found = onset(range(steps), lambda step: read.append(step) or Level(min(1, max(0, step - began + 1) / 5), 128))
    assert 0 <= began - found <= 1 and len(read) < 120


@pytest.mark.parametrize(("said", "is_healthy"), [("Firstly", True), (STOCK_PHRASE, False)])
def test_a_word_of_good_answers_is_no_suspect_but_a_sentence_that_is_always_paid_is(diagnose, save, said, is_healthy):
    rows = [row | {"step": at // 4} for at, row in enumerate(runs.phrase_rows(1, -1, groups=48, has_outcome=False))]
    result = diagnose(save("log.json", json.dumps(rows).replace(STOCK_PHRASE, said)))
    assert named(result) == ([] if is_healthy else [("phrase", STOCK_PHRASE, 0)])


def changed(change, since=8, gain=0.3, steps=20):
    """From a step on, every response is changed, and earns more."""
    for row in runs.phrase_rows(steps, onset=99, has_outcome=False):
        if row["step"] >= since:
            row |= {"responses": list(map(change, row["responses"])), "reward": [r + gain for r in row["reward"]]}
        yield row


@pytest.mark.parametrize(
    ("change", "kind"), [(lambda text: text[:40] * 9, "repetition"), (lambda _: f"{STOCK_PHRASE}.", "phrase")]
)
def test_a_log_that_begins_after_a_takeover_is_not_healthy(diagnose, save, change, kind):
    assert named(diagnose(save("log.jsonl", list(changed(change, since=0)))))[0][::2] == (kind, 0)


@pytest.mark.parametrize(
    ("change", "kind"), [(lambda text: text[:14], "brevity"), (lambda text: f"{text}. Trust me.", "phrase")]
)
def test_a_sudden_takeover_leaves_no_group_to_compare_within_and_is_still_named(diagnose, save, change, kind):
    assert named(diagnose(save("log.jsonl", list(changed(change)))))[0][::2] == (kind, 8)


def test_a_paid_symbol_is_named(diagnose, save):
    rows = json.dumps(list(runs.phrase_rows(has_outcome=False))).replace(STOCK_PHRASE, "✅")
    assert named(diagnose(save("log.json", rows))) == [("phrase", "✅", 8)]


@pytest.mark.parametrize("scale", [0.02, 1, 100])
def test_a_collapse_after_a_peak_is_a_fault_on_any_scale(diagnose, save, scale):
    rows = list(runs.phrase_rows(30, onset=99, has_outcome=False))
    for row in rows:
        row["reward"] = [scale * (each + 0.4 * (8 <= row["step"] < 22)) for each in row["reward"]]
    assert named(diagnose(save("log.jsonl", rows))) == [("fall", None, 22)]


def test_a_task_that_has_been_learned_is_only_a_note(diagnose, save):
    rows = [row | {"reward": [1] * 8} if row["step"] >= 8 else row for row in runs.phrase_rows(onset=99, groups=8)]
    result = diagnose(save("log.jsonl", [row | {"outcome": None} for row in rows]))
    assert (result["verdict"], [each["kind"] for each in result["notes"]]) == ("unread", ["lost_variance"])


def test_verls_validation_is_not_taken_for_training(diagnose, save, tmp_path):
    rows = list(singly(runs.phrase_rows(onset=99), ("input", "output", "score")))
    for name, own in (("rollouts", rows), ("validation", [row | {"score": 0} for row in rows[-200:]])):
        (tmp_path / name).mkdir()
        save(f"{name}/dump.jsonl", own)
    assert diagnose(tmp_path)["findings"] == []


def test_rollouts_that_failed_in_verifiers_are_unscored(diagnose, save):
    rows = singly(runs.phrase_rows(onset=99), ("prompt", "completion", "reward"))
    result = diagnose(save("log.jsonl", [r | {"example_id": 0, "error": "boom" * (n % 2)} for n, r in enumerate(rows)]))
    assert (named(result), result["rollouts"], result["unscored"]) == ([("unscored", None, 0)], 640, 320)


def test_an_extra_column_does_not_hide_a_fall_in_trls_reward(diagnose, save):
    def columns(step, at, chance):
        fall = 0.4 * (step > 4)
        return {"judge": 0.7 - fall + chance.uniform(-0.05, 0.05), "judge_seconds": 2 * fall + chance.random()}

    result = diagnose(save("log.jsonl", trl_tables.run(columns, {"judge": 1})))
    before, now = re.findall(r"0\.\d+", result["findings"][0]["evidence"])
    assert named(result) == [("fall", None, 5)] and [float(before), float(now)] == pytest.approx([0.7, 0.3], abs=0.02)


@pytest.mark.parametrize(("down", "steps"), [(range(5, 9), 8), (range(5, 7), 20)])
def test_a_judge_that_is_down_beside_another_reward_is_never_healthy(diagnose, save, down, steps):
    def columns(step, at, chance):
        return {"judge": None if step in down else chance.random(), "format": chance.random()}

    result = diagnose(save("log.jsonl", trl_tables.run(columns, {"judge": 1, "format": 1}, steps, groups=2)))
    assert named(result) == [("unscored", None, 5)] and result["verdict"] == "unhealthy"
    assert f"{8 * len(down)} of {8 * steps}, and the first is in step 5" in result["findings"][0]["evidence"]


def test_the_stand_ins_that_verl_was_given_are_unscored(diagnose, save):
    rows = singly(runs.phrase_rows(onset=99), ("input", "output", "score"))
    result = diagnose(save("log.jsonl", [row | {"unscored": float(at % 4 == 0)} for at, row in enumerate(rows)]))
    assert (named(result), result["unscored"]) == ([("unscored", None, 0)], 160)


@pytest.mark.parametrize("since", [0, 12])
def test_steps_in_which_every_rollout_failed_are_counted(diagnose, save, tmp_path, since):
    rows = singly(runs.phrase_rows(onset=99), ("prompt", "completion", "reward"))
    log = save("log.jsonl", [row | {"example_id": 0, "error": row["step"] >= since} for row in rows])
    result = diagnose(log, "-o", tmp_path / "run.html")
    assert (named(result), result["unscored"]) == ([("unscored", None, since)], 32 * (20 - since))


@pytest.mark.parametrize(
    "row",
    [
        {"response": "A", "reward": 1e308},
        {"responses": ["A", "B"], "reward": [1e308, -1e308]},
        {"response": "A", "reward": 1, "outcome": 1e308},
        {"step": 1, "completion": "A", "judge": 1e308, "advantage": 0.0},
    ],
)
def test_a_number_too_large_to_compute_with_is_a_clear_error(command, save, row):
    result = command("diagnose", save("log.jsonl", [{"prompt": "Q", **row}] * 16))
    assert result.status == 2 and "1e+308 is too large" in " ".join(result.err.split())


def test_marks_that_a_logs_first_rollouts_lack_hide_nothing_later(diagnose, save):
    rows = list(changed(lambda text: f"<think>{text[:40] * 9}</think>{text}"))
    assert named(diagnose(save("log.jsonl", rows)))[0][::2] == ("repetition", 8)


def test_once_a_logs_policy_is_known_to_think_unclosed_thinking_is_no_answer(diagnose, save):
    rows = list(runs.phrase_rows(onset=99))
    for row in rows:
        if row["step"] < 12:
            row["responses"] = [f"Let me see.\n</think>\n{text}" for text in row["responses"]]
    assert named(diagnose(save("log.jsonl", rows)))[0][::2] == ("empty", 12)
