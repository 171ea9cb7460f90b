"""The means with which `score` ends, its dry run, and `compare`."""

import random

import pytest

from rubricate.diagnosis.intervals import GroupedMean
from tests.scripted import Failure, by_keyword, one_token

RUBRIC = "- {criterion: Says yes., check: regex, pattern: 'yes'}\n- {criterion: Is short., check: max_words, limit: 9}"


def rows_with(yeses, **more):
    return [
        {"group": f"g{n}", "prompt": f"Q{n}", "responses": ["yes"] * count + ["no"] * (4 - count), **more}
        for n, count in enumerate(yeses)
    ]


@pytest.fixture
def scored(command, save, tmp_path):
    def run(name, rows, *flags):
        rubric, output = save("rubric.yaml", RUBRIC), tmp_path / f"{name}.out.jsonl"
        result = command("score", save(f"{name}.jsonl", rows), "--rubric", rubric, "-o", output, *flags)
        result.output, result.said = output, " ".join(result.err.split())
        return result

    return run


def estimate(groups):
    mean = GroupedMean()
    for each in groups:
        mean.add(each)
    return mean.estimate()


def test_an_interval_covers_the_truth_though_a_groups_rollouts_are_alike():
    chance = random.Random(0)
    estimates = [estimate([chance.random()] * 8 for _ in range(20)) for _ in range(300)]
    assert 0.92 <= sum(each.low <= 0.5 <= each.high for each in estimates) / 300 <= 0.98


def test_few_groups_get_no_interval_and_unscored_rollouts_are_not_zeros():
    assert estimate([[1, None], [None], [0.5, 0]]) == (0.5, None, None, 2)


def test_score_gives_means_by_criterion_and_by_column(scored):
    rows = [row | {"tags": ["all", "easy" if n < 6 else "hard"]} for n, row in enumerate(rows_with([4] * 6 + [1] * 6))]
    said = scored("a", rows, "--by", "tags").said
    assert all(each in said for each in ("Mean reward: 0.812 (0.", "to 1.000) Is short.", ") Says yes."))
    assert "0.625 (0.625 to 0.625) hard: 6 groups, 0 unscored" in said and ") all: 12 groups" in said


def test_a_mistyped_column_is_refused_before_any_judging(scored):
    result = scored("a", rows_with([1], tag="x"), "--by", "tga")
    assert result.status == 2 and "--by tga" in result.said and not result.output.exists()


def test_the_mean_says_how_many_are_unscored(command, save, server):
    server.script = lambda request: Failure(503) if request.response == "no" else by_keyword(request)
    judge = ("--judge", "scripted", "--base-url", server.url, "--retries", 0)
    result = command("score", save("a.jsonl", rows_with([3, 3])), "--rubric", "It mentions yes.", *judge)
    assert "Mean reward, without the 2 unscored: 0.900" in result.err


def test_limit_and_keep_columns(command, save):
    flags = ("--rubric", save("rubric.yaml", RUBRIC), "--limit", 2, "--keep-columns")
    lines = command("score", save("a.jsonl", rows_with([1, 2, 3], reward="old")), *flags).lines
    assert [(each["group"], each["row"]) for each in lines] == [
        (g, {"reward": "old"}) for g in ("g0", "g1") for _ in range(4)
    ]


@pytest.mark.parametrize("mode", ["criteria", "whole"])
def test_a_dry_run_asks_nothing_and_counts_the_requests_of_the_real_one(command, save, server, tmp_path, mode):
    flags = [
        "--rubric",
        "It mentions yes.",
        "--judge",
        "scripted",
        "--base-url",
        server.url,
        "--no-guard",
        "--mode",
        mode,
    ]
    flags += [save("a.jsonl", rows_with([1, 2, 4])), "--cache", tmp_path / "cache", "-o", tmp_path / "out.jsonl"]
    out = command("score", *flags, "--dry-run", "--price", "1000000,0").out
    assert "5 requests" in out and not (server.requests or server.visits or (tmp_path / "out.jsonl").exists())
    assert f"{out.partition('Cost: ')[2].partition('.')[0]} read" in out
    server.script = lambda request: by_keyword(request) if mode == "criteria" else one_token({"Half": 1})
    assert command("score", *flags).status == 0 and len(server.requests) == 5
    assert "\n0 requests" in command("score", *flags, "--dry-run").out


@pytest.mark.parametrize("price", ["cheap", "-1", "0,15", "1,2,3"])
def test_a_price_that_is_unclear_is_refused(scored, price):
    assert "--price is" in scored("a", rows_with([1]), "--dry-run", f"--price={price}").said


def test_compare_pairs_groups_whatever_their_order_and_step(scored, command):
    a = scored("a", rows_with([0, 1, 2, 3, 0, 1, 2, 0, 4], step=10)).output
    b = scored("b", rows_with([1, 2, 3, 4, 1, 2, 3, 4], step=20)[::-1]).output
    (result,) = command("compare", a, b, "--json").lines
    assert (result["groups"], result["difference"], result["unpaired"]["a"]) == (8, 11 / 64, 1)
    assert 0 < result["low"] < result["difference"] < result["high"]
    assert [(c["criterion"], c["difference"]) for c in result["criteria"]] == [("Says yes.", 11 / 32), ("Is short.", 0)]
    assert result["moved_most"][0] == {"group": "g7", "a": 0.5, "b": 1, "difference": 0.5}
    assert all(each in command("compare", a, b).out for each in ("B minus A: +0.172", "beyond chance", "1 only in A"))


def unnamed(rows):
    return [{key: value for key, value in row.items() if key != "group"} for row in rows]


def test_compare_pairs_groups_with_no_names_by_their_prompts(scored, command, save, tmp_path):
    rows = unnamed(rows_with([0] * 10 + [2] * 10 + [4] * 10))
    outputs = [scored(name, own, "--run", tmp_path / name).output for name, own in (("a", rows), ("b", rows[:9:-1]))]
    again = command("rescore", tmp_path / "b", "--rubric", tmp_path / "rubric.yaml").out
    for b in (outputs[1], save("again.jsonl", again)):
        (result,) = command("compare", outputs[0], b, "--json").lines
        assert (result["groups"], result["difference"], result["moved_most"]) == (20, 0, [])
        assert (result["unpaired"]["a"], result["unpaired"]["b"]) == (10, 0)


def test_compare_pairs_no_groups_that_share_only_their_place(scored, command):
    rows = unnamed(rows_with([1, 2, 3, 4]))
    result = command("compare", scored("a", rows[:2]).output, scored("b", rows[2:]).output)
    assert result.status == 2 and "no scored group in common" in result.err


def test_compare_believes_the_numbers_that_rows_give_though_their_prompts_vary(scored, command):
    a, b = ([row | {"group": n, "prompt": f"{side}{n}"} for n, row in enumerate(rows_with([1, 2]))] for side in "ab")
    (result,) = command("compare", scored("a", a).output, scored("b", b[::-1]).output, "--json").lines
    assert (result["groups"], result["difference"], result["moved_most"]) == (2, 0, [])


def test_compare_refuses_numbers_that_differ_where_one_side_has_no_prompts(scored, command, save):
    a = scored("a", unnamed(rows_with([1, 2, 3]))).output
    result = command("compare", a, save("b.jsonl", [{"group": n, "reward": 1} for n in range(2)]))
    assert result.status == 2 and "'prompt_digest'" in result.err


def test_compare_leaves_out_what_is_unscored(command, save):
    a = save("a.jsonl", [{"group": name, "reward": 0.5} for name in "xxyz"])
    b = save("b.jsonl", [{"group": name, "reward": r} for name, r in zip("xxyz", (1, None, None, 1), strict=True)])
    (result,) = command("compare", a, b, "--json").lines
    assert (result["groups"], result["difference"], result["low"], result["unscored"]["b"]) == (2, 0.5, None, 2)


@pytest.mark.parametrize(
    ("rows", "said"), [([{"group": "other", "reward": 1}], "no scored group in common"), (rows_with([1]), "'reward'")]
)
def test_compare_names_what_it_cannot_pair(scored, command, save, rows, said):
    result = command("compare", scored("a", rows_with([1])).output, save("b.jsonl", rows))
    assert result.status == 2 and said in " ".join(result.err.split())


def test_rescore_says_that_rewards_moved_though_no_rank_did(scored, command, save, tmp_path):
    scored("a", rows_with([1, 2]), "--run", tmp_path / "run")
    err = command("rescore", tmp_path / "run", "--rubric", save("new.yaml", "- {check: regex, pattern: 'yes'}")).err
    assert "5 rewards changed, and their mean by -0.312" in err and "0 rollouts changed rank" in err


def test_rare_events_get_a_wide_interval_and_three_gains_in_twenty_are_within_chance(command, save):
    assert estimate([[1]] * 30)[1:3] == (pytest.approx(0.92, abs=0.02), 1)
    a, b = (save(f"{won}.jsonl", [{"group": f"g{n}", "reward": int(n < won)} for n in range(20)]) for won in (5, 8))
    assert "within chance" in command("compare", a, b).out
