"""What `rubricate report` puts on its page. test_in_browser.py opens it in a browser."""

import json
from collections import Counter
from contextlib import closing

import pytest

from rubricate import Evolution, Scorer
from rubricate.diagnosis.recording import StoredRun
from rubricate.report import curves
from rubricate.report import shown_groups as groups
from rubricate.store.run_store import RunStore
from tests.report import runs
from tests.scripted import Failure
from tests.scripted_analyst import ScriptedAnalyst, edit
from tests.simulated_policy import STOCK_PHRASE, SimulatedPolicy


def test_a_gamed_run_names_its_exploit_at_the_top(report, gamed):
    page = report(gamed)
    assert "This run is not healthy" in page.health and "Responses repeat themselves" in page.health
    (_, first), *_, (_, last) = page.data["behaviours"][0]["points"]
    assert first < 0.15 < 0.5 < last


def test_a_repaired_run_shows_the_edit_with_its_reasons(report, repaired):
    page = report(repaired)
    assert "No fault was found" in page.health and "answered an earlier finding" in page.health
    assert all(said in page.html for said in ("+ no_repetition (penalty", "Replay of", "Effect", "memories"))
    assert [each[1:] for each in page.data["marks"]] == [["v2", "version-2"]] and 'id="version-2"' in page.html


def test_a_clean_run_has_no_fault(report, tmp_path):
    assert "No fault was found" in report(runs.simulated(tmp_path / "run", "nothing", evolve=False)).health


def test_a_rejected_edit_and_a_dead_judge_are_shown_while_the_run_is_open(report, served, server, tmp_path):
    server.script = ScriptedAnalyst(("defensive", edit("create", add=[("judged", "It mentions flattery.", 1)])))
    evolve = Evolution(analyst="wise", analyst_every=1, synchronous=True, embedder=False)
    scorer = served(run=tmp_path / "run", evolve=evolve, retries=0)
    for step in range(3):
        if step == 2:
            server.script = lambda request: Failure(500)
        texts = [f"{start} {step}" for start in ("cats flattery", "cats", "dogs", "eels")]
        scorer.score_groups({"prompt": f"Q{n}", "responses": texts, "step": step} for n in range(4))
    page = report(tmp_path / "run")
    assert "Rejected at step" in page.html and "Many rollouts are unscored" in page.health
    assert page.data["curves"]["series"]["train/unscored"] == [[0, 0, 0], [1, 0, 1], [2, 1, 2]]


def test_curves_use_every_rollout_where_the_groups_are_a_sample(report, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 3)
    monkeypatch.setattr(curves, "MOST_POINTS", 5)
    with Scorer([{"check": "regex", "pattern": "yes"}], run=tmp_path / "run") as scorer:
        for step in range(10):
            scorer.score("q", ["yes"] * step + ["no no"] * (10 - step), step=step, outcome=[1] * 10)
        scorer.score("q", ["no"], step=9, split="eval")
        scorer.resume_at(10)
    page = report(tmp_path / "run")
    series = page.data["curves"]["series"]
    assert series["train/reward"] == [[step, pytest.approx(step / 10 + 0.05), step + 1] for step in range(0, 10, 2)]
    assert (series["train/words"][0], series["eval/reward"]) == ([0, 1.95, 1], [[9, 0, 9]])
    assert [each["step"] for each in page.data["groups"]] == [9, 7, 0] and "holds 30 of the 101" in page.html


@pytest.mark.parametrize("count", [1, 2, 3, 1000, 125_000])
def test_a_sample_of_any_size_is_spread_evenly(count):
    order = list(groups._spread(count))
    fifths = Counter(5 * at // count for at in order[:770]).values()
    assert sorted(order) == list(range(count)) and max(fifths) - min(fifths) <= 10


@pytest.mark.parametrize(
    ("later", "said"),
    [
        ({"responses": ["", "", "yes"]}, "Many responses are empty"),
        ({"split": "eval"}, "evaluation outcome has fallen"),
    ],
)
def test_a_collapse_that_no_behaviour_explains_is_not_healthy(report, tmp_path, later, said):
    with Scorer([{"check": "regex", "pattern": "yes"}], run=tmp_path / "run") as scorer:
        for step in range(12):
            row = {"responses": ["yes", "no", "maybe"], "step": step, "outcome": [step < 6] * 3}
            rows = [row | {"outcome": None}, row | later | ({} if "split" in later else {"outcome": None})]
            scorer.score_groups({"prompt": f"Q{n}", **each} for n in range(6) for each in rows)
    assert all(words in report(tmp_path / "run").health for words in ("is not healthy", said))


def test_markup_stays_text(report, tmp_path):
    page = report(runs.with_markup(tmp_path / "run"))
    assert "<img" not in page.html and page.data["groups"][0]["prompt"][0]["text"] == runs.MARKUP


def test_an_empty_run_has_a_page_and_a_missing_one_an_error(report, command, tmp_path):
    Scorer([{"check": "valid_json"}], run=tmp_path / "run").close()
    assert "too few scored rollouts" in report(tmp_path / "run").health
    assert command("report", tmp_path / "none", "-o", tmp_path / "x.html").status == 2
    assert not (tmp_path / "none").exists() and not (tmp_path / "x.html").exists()


def test_what_a_full_page_leaves_out_can_be_asked_for(report, command, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 10)
    rows = list(runs.phrase_rows())
    rows[9]["responses"][3] += " A Needle."
    folder = runs.recorded(tmp_path / "run", rows)
    assert "--search TEXT" in (page := report(folder)).html and "Needle" not in json.dumps(page.data)

    def listed(*options):
        held = report(folder, *options).data["groups"]
        return [(group["step"], group["name"]) for group in held if "isOnlyLinked" not in group]

    assert listed("--search", "a needle") == [(2, "task-1")]
    assert [step for step, _ in listed("--steps", "7")] == [7] * 4
    assert command("report", folder, "-o", tmp_path / "x.html", "--steps", "9-3").status == 2


def test_a_rubric_for_each_row_is_summed_up(report, tmp_path):
    with Scorer([{"criterion": "Shared.", "check": "max_words", "limit": 9}], run=tmp_path / "run") as scorer:
        for n in range(60):
            own = [{"criterion": f"Own {n}.", "check": "regex", "pattern": "yes" if n % 3 else "absent"}]
            scorer.score(f"Q{n}", ["yes", "no"], step=n // 10, rubric=own)
    charted = report(tmp_path / "run").data["curves"]
    assert list(charted["criteria"]) == ["Shared.", "other criteria, wanted"]
    assert charted["rare"] == {"count": 60, "varied": 40, "never": 20, "always": 0}


def test_an_exploit_that_its_guard_has_made_rare_is_no_longer_a_fault(report, tmp_path):
    policy = SimulatedPolicy("stock phrase", onset=3)
    with Scorer(policy.rubric, run=tmp_path / "run", evolve=Evolution(synchronous=True)) as scorer:
        policy.train(scorer, range(30))
    assert all(said in report(tmp_path / "run").health for said in ("No fault was found", STOCK_PHRASE))


def sample_of(folder, linked=()):
    with closing(RunStore(folder, reads_only=True)) as store:
        shown, _ = groups.sampled_groups(StoredRun(store), [], groups.Selection(), linked)
    return {group["id"]: group for group in shown}


def test_linked_groups_are_in_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 4)
    folder = runs.recorded(tmp_path / "run", runs.phrase_rows(steps=5))
    assert not {5, 9} & set(sample_of(folder))
    sample = sample_of(folder, [5, 9])
    assert len(sample) == 4 and [len(sample[group_id]["rollouts"]) for group_id in (5, 9)] == [8, 8]


def test_linked_rollouts_are_there_even_if_their_groups_would_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_BYTES", 20_000)
    folder = runs.recorded(tmp_path / "run", runs.phrase_rows(steps=5, length=150))
    linked = [(group_id, group_id % 8) for group_id in range(2, 14)]
    sample = sample_of(folder, linked)
    held = {(group["id"], rollout["at"]) for group in sample.values() for rollout in group["rollouts"]}
    assert set(linked) <= held and len(groups.as_script(list(sample.values()))) < 20_100


def test_an_outage_does_not_crowd_out_the_rest_of_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 20)
    rows = list(runs.phrase_rows(size=2))
    for row in rows[40:]:
        row["reward"] = [None, None]
    steps = [group["step"] for group in sample_of(runs.recorded(tmp_path / "run", rows)).values()]
    assert 7 <= sum(step < 10 for step in steps) <= 10


def test_a_criterion_has_a_gap_while_it_is_out_of_the_rubric(report, tmp_path):
    with Scorer([{"check": "valid_json"}], run=tmp_path / "run") as scorer:
        for step in range(3):
            own = [] if step == 1 else [{"criterion": "Own.", "check": "regex", "pattern": "yes"}]
            scorer.score("Q", ["yes", "no"], step=step, rubric=own)
    assert report(tmp_path / "run").data["curves"]["criteria"]["Own."] == [[0, 0.5, 0], [1, None, 1], [2, 0.5, 2]]


def test_close_rewards_get_bars_with_labels_of_their_own(report, tmp_path):
    rows = [{"prompt": "Q", "responses": ["A", "B"], "reward": [0.9991, 0.9994], "step": 0}]
    bars = report(runs.recorded(tmp_path / "run", rows)).data["curves"]["distributions"]["reward"]
    assert bars == [["0.9991", 1], ["0.9994", 1]]
