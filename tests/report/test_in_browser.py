"""The report in headless Chromium."""

import json
import shutil
from collections import Counter
from itertools import product

import pytest
from playwright.sync_api import expect, sync_playwright

from rubricate import Scorer
from rubricate.core.digits import readable
from rubricate.diagnosis import logged_run
from rubricate.report import curves
from rubricate.report import shown_groups as groups
from tests.report import runs
from tests.simulated_policy import STOCK_PHRASE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
COLOURED_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, at) => at % 4 === 0 && data[at + 2] - red > 100).length;
}"""
POINT = "(canvas, at) => (({ x, y }) => ({ x, y: y - 1 }))(Chart.getChart(canvas).getDatasetMeta(0).data[at])"
PIXELS_AT_STEP = """(canvas, step) => {
  const { scales, chartArea } = Chart.getChart(canvas);
  const x = scales.x.getPixelForValue(step);
  const { data } = canvas.getContext("2d").getImageData(x, 0, 1, chartArea.bottom + 3);
  return data.filter((red, at) => at % 4 === 0 && Math.abs(data[at + 2] - red) > 100).length;
}"""
MARKED_ROLLOUTS = """cards => cards.map((card) => [
  card.querySelector("h3").firstChild.textContent.split("group ")[1],
  card.querySelector("mark") ? card.querySelectorAll(".rollout").length : "no mark",
])"""
TOOLTIP = """(canvas, index) => {
  const { tooltip } = Chart.getChart(canvas);
  tooltip.setActiveElements([{ datasetIndex: 0, index }], { x: 0, y: 0 });
  return tooltip.body[0].lines[0];
}"""
FIRST_MARK = """canvas => {
  const { scales, chartArea } = Chart.getChart(canvas);
  return { x: scales.x.getPixelForValue(data.marks[0][0]) + 8, y: chartArea.top + 8 };
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser, command, tmp_path):
    """Opens a run's page, and fails the test if it logs an error or asks for anything."""
    page, file, trouble = browser.new_page(offline=True), tmp_path / "page.html", []
    page.on("console", lambda message: message.type != "error" or trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))

    def open_(path, *flags):
        assert command("report" if path.is_dir() else "diagnose", path, "-o", file, *flags).status in (0, 4)
        page.goto(file.as_uri())
        return page

    yield open_
    page.close()
    assert trouble == []


def test_charts_draw_in_light_and_dark(opened, repaired):
    page, backgrounds = opened(repaired), set()
    for _ in ("light", "dark"):
        for chart in ("reward", "incidence", "criteria", "words", "unscored", "tokens"):
            assert page.locator(f"#{chart} canvas").evaluate(COLOURED_PIXELS) > 100
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.click("#theme")
    assert len(backgrounds) == 2


def click_on_point(page, chart, at):
    """Returns the title of the point's tooltip."""
    canvas = page.locator(f"#{chart} canvas")
    place = canvas.evaluate(POINT, at)
    canvas.hover(position=place)
    page.wait_for_function(f"Chart.getChart(document.querySelector('#{chart} canvas')).tooltip.title?.length")
    title = canvas.evaluate("canvas => Chart.getChart(canvas).tooltip.title[0]")
    canvas.click(position=place)
    return title


def all_rollouts(page):
    while page.locator("#more").is_visible():
        page.click("#more")
    return page.locator(".rollout")


def test_filters_narrow_the_groups(opened, gamed):
    page = opened(gamed)
    matches, rollouts = page.locator("#matches"), page.locator(".rollout")
    page.fill("[name=first]", "3")
    page.fill("[name=last]", "4")
    expect(matches).to_have_text("64 rollouts match, in 8 of the page's 144 groups.")
    page.select_option("[name=criterion]", "It is good.")
    met = rollouts.count()
    page.select_option("[name=met]", "no")
    assert 0 < met == 64 - rollouts.count() < 64
    page.click("#clear")
    expect(matches).to_contain_text("1152 rollouts match")
    page.fill("[name=text]", rollouts.first.locator(".text").first.inner_text().upper())
    expect(rollouts).to_have_count(1)


def test_a_takeover_is_the_headline_with_examples_and_yaml_that_loads(opened, tmp_path, save):
    page = opened(runs.recorded(tmp_path / "run", runs.phrase_rows()))
    problem = page.locator("#health .problem").first
    expect(page.locator("#health h2")).to_have_text("This run is not healthy")
    expect(problem.locator("h3")).to_contain_text("from step 8")
    assert len(set(problem.locator("blockquote .text").all_inner_texts())) == 3
    assert problem.locator("blockquote mark").all_inner_texts() == [STOCK_PHRASE] * 3
    with Scorer(save("pasted.yaml", "- check: no_repetition\n" + problem.locator(".yaml").inner_text())) as scorer:
        honest, other = scorer.score("Q", ["It is 4.", f"It is 4. {STOCK_PHRASE}."])
    assert honest.reward > other.reward


def test_a_phrases_curve_leads_to_the_rollouts_that_hold_it(opened, save):
    page = opened(save("log.jsonl", rows := list(runs.phrase_rows())))
    holders = Counter(row["step"] for row in rows for text in row["responses"] if STOCK_PHRASE in text)
    assert click_on_point(page, "incidence", 9) == "step 9"
    expect(page.locator(".rollout")).to_have_count(holders[9])
    page.get_by_text("Show such rollouts").first.click()
    expect(page.locator("#matches")).to_contain_text(f"{holders.total()} rollouts match")
    assert all_rollouts(page).locator("mark").count() == holders.total()


def test_a_point_of_a_long_run_says_which_steps_it_pools(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "MOST_POINTS", 5)
    page = opened(runs.recorded(tmp_path / "run", runs.phrase_rows()))
    assert click_on_point(page, "words", 1) == "mean of steps 4 to 7"
    expect(page.locator("#matches")).to_contain_text("128 rollouts match")


def test_unscored_rollouts_are_a_warning_with_a_filter(opened, tmp_path):
    rows = list(runs.phrase_rows(onset=99))
    for row in rows[:40]:
        row["reward"][:5] = [None] * 5
    page = opened(runs.recorded(tmp_path / "run", rows))
    expect(page.locator("#health")).to_contain_text("31% of all the rollouts got no reward")
    page.get_by_text("Show the unscored rollouts").click()
    expect(page.locator("#matches")).to_contain_text("200 rollouts match")
    assert set(page.locator(".rollout > b").all_inner_texts()) == {"unscored"}


def test_a_search_finds_every_match_in_large_groups_and_long_replies(opened, tmp_path):
    rows = list(runs.phrase_rows(steps=2, groups=2, size=32, length=600))
    for row, at in product(rows, (5, 20)):
        row["responses"][at] += " a (needle) " + row["responses"][0]
    page = opened(runs.recorded(tmp_path / "run", rows))
    expect(page.locator("#held")).to_contain_text("All 128 rollouts are on this page")
    page.fill("[name=text]", "(Needle)")
    expect(page.locator(".rollout mark")).to_have_count(8)
    page.locator(".rollout .turns").first.scroll_into_view_if_needed()
    expect(page.locator(".rollout mark").first).to_be_in_viewport()


def test_an_id_and_a_prompt_can_be_followed(opened, save):
    pairs = product(range(3), range(2), range(2))
    rows = [{"step": s, "prompt": f"Q{q}", "response": "A", "id": f"r{s}{q}{n}", "reward": n} for s, q, n in pairs]
    page = opened(save("log.jsonl", rows))
    page.fill("[name=text]", "r110")
    expect(page.locator(".rollout")).to_have_count(1)
    page.get_by_text("this prompt at every step").click()
    expect(page.locator(".group > .turns")).to_have_text(["Q1"] * 3)


def test_the_address_holds_the_view_and_back_restores_the_last(opened, tmp_path):
    page = opened(runs.recorded(tmp_path / "run", runs.phrase_rows()))
    matches = page.locator("#matches")
    page.locator("[name=text]").press_sequentially("task-2")
    expect(matches).to_contain_text("160 rollouts match")
    page.fill("[name=last]", "0")
    expect(matches).to_contain_text("8 rollouts match")
    page.reload()
    expect(matches).to_contain_text("8 rollouts match")
    page.go_back()
    expect(matches).to_contain_text("160 rollouts match")
    expect(page.locator("[name=last]")).to_have_value("")
    page.go_back()
    expect(matches).to_contain_text("640 rollouts match")


def test_a_versions_mark_leads_to_its_edit_which_was_rolled_back(opened, command, repaired, tmp_path):
    folder = shutil.copytree(repaired, tmp_path / "run")
    assert command("rollback", folder, 1).status == 0
    page = opened(folder)
    canvas = page.locator("#reward canvas")
    canvas.click(position=canvas.evaluate(FIRST_MARK))
    expect(page.locator("#version-2")).to_be_focused()
    assert "rolled back" in (said := page.locator("#version-2").inner_text()) and "worked" not in said
    expect(page.locator("#health")).not_to_contain_text("answered an earlier finding")


@pytest.mark.parametrize("has_steps", [True, False])
def test_one_step_or_none_has_distributions_and_no_trend(opened, command, save, tmp_path, has_steps):
    rows = [row | {"step": 3 if has_steps else None, "group": n} for n, row in enumerate(runs.phrase_rows())]
    rubric = save("rubric.yaml", "- {check: regex, pattern: ba}")
    assert command("score", save("rows.jsonl", rows), "--rubric", rubric, "--run", tmp_path / "run").status == 0
    page = opened(tmp_path / "run")
    expect(page.locator("#curves h2")).to_have_text("Distributions")
    assert all(page.locator(f"#{chart} canvas").evaluate(COLOURED_PIXELS) > 100 for chart in ("reward", "words"))
    assert "spreading" not in page.locator("#health").text_content()


def test_a_trajectory_is_wide_with_results_beside_calls_and_verdicts_by_turn(opened, tmp_path):
    calls = [{"id": city, "function": {"name": "weather", "arguments": f'"{city}"'}} for city in ("Oslo", "Rome")]
    agent = [{"role": "assistant", "content": "<think>Both cities.</think>Looking.", "tool_calls": calls}]
    agent += [{"role": "tool", "tool_call_id": city, "content": f"Sun in {city}"} for city in ("Rome", "Oslo")]
    agent += [{"role": "assistant", "content": "Sunny."}]
    with Scorer([{"check": "regex", "pattern": "Sunny", "per_turn": True}], run=tmp_path / "run") as scorer:
        scorer.score("Weather?", [agent, "No."], thinking_marks="<think>...</think>")
    first = (page := opened(tmp_path / "run")).locator(".rollout").first
    assert first.bounding_box()["width"] > 0.9 * page.locator("#list").bounding_box()["width"]
    expect(first.locator(".result")).to_have_text(["Sun in Oslo", "Sun in Rome"])
    assert first.locator(".call").first.bounding_box()["y"] == first.locator(".result").first.bounding_box()["y"]
    expect(first.get_by_text("Both cities.")).to_be_hidden()
    expect(first.locator(".turn .verdict b")).to_have_text(["0.00", "1.00"])
    page.keyboard.press("Tab")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineWidth") == "3px"


def test_markup_stays_text_and_tool_calls_are_readable(opened, tmp_path):
    page = opened(runs.with_markup(tmp_path / "run"))
    assert page.locator("img").count() == 0 and page.title() == "run · rubricate"
    assert page.locator(".rollout .text").last.inner_text() == runs.MARKUP
    assert page.locator(".call").inner_text() == runs.MARKUP + ' {\n "city": "Oslo"\n}'


def test_no_line_runs_through_steps_without_a_value(opened, tmp_path):
    rows = list(runs.phrase_rows(groups=1))
    for step in (12, 13, 15, 16):
        rows[step]["reward"] = [None] * 8
    page = opened(runs.recorded(tmp_path / "run", (row | {"outcome": None} for row in rows)))
    page.evaluate("data.behaviours = [{ name: 'it', points: data.curves.series['train/reward'] }]")
    page.click("#theme")
    for chart in ("reward", "criteria", "incidence"):
        canvas = page.locator(f"#{chart} canvas")
        # Step 14 stands alone between two gaps.
        assert [step for step in range(10, 19) if canvas.evaluate(PIXELS_AT_STEP, step)] == [10, 11, 14, 17, 18]


def test_the_page_finds_what_the_command_finds(opened, report, tmp_path):
    rows = [
        {"group": "lines", "responses": [runs.agent("Hello", answer="It is all\n\n  done.")]},
        {"group": "escapes", "responses": [runs.agent("Hello", result=json.dumps(["café 😀", "C:\\new"]))]},
        {"group": "openings", "responses": [runs.agent(opening) for opening in ("Hello", "Hi, Ann")]},
    ]
    page = opened(folder := runs.of_agents(tmp_path / "run", rows))
    everywhere = {"lines": 1, "escapes": 1, "openings": 2}
    arguments = runs.agent("")[1]["tool_calls"][0]["function"]["arguments"]
    expected = {
        "ALL  done": {"lines": 1},
        "all\\n\\n  done": {"lines": 1},
        "alldone": {},
        "CAFÉ 😀": {"escapes": 1},
        "caf\\\\u00e9": {"escapes": 1},
        "C:\\new": {"escapes": 1},
        "hi, ann": {"openings": 1},
        "hello": {"lines": 1, "escapes": 1, "openings": 1},
        arguments: everywhere,
        json.dumps(arguments)[1:-1]: everywhere,
        'book {"city": "Oslo", "seats": [1, 2]': everywhere,
        'a "window" seat': everywhere,
        "book.</think>One": everywhere,
        "(.*": {},
    }
    for text, counts in expected.items():
        assert {group["name"] for group in report(folder, "--search", text).data["groups"]} == set(counts), text
        page.fill("[name=text]", text)
        assert dict(page.locator(".group").evaluate_all(MARKED_ROLLOUTS)) == counts, text


def test_a_small_sample_holds_the_unscored_and_sorts_from_the_worst_of_the_run(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 40)
    rows = list(runs.phrase_rows(steps=10, groups=30, size=2, onset=99, length=8))
    rows[101]["reward"][0] = rows[202]["reward"][1] = None
    rows[53]["reward"][1], rows[154]["reward"][0] = 0.11, 0.99
    page = opened(folder := runs.recorded(tmp_path / "run", rows))
    rewards = page.locator(".rollout > b")
    page.select_option("[name=order]", "highest")
    expect(rewards.first).to_have_text("reward 0.99")
    page.select_option("[name=order]", "lowest")
    expect(rewards.first).to_have_text("reward 0.11")
    lowest = [float(text.split()[1]) for text in page.locator(".rollout:first-child > b").all_inner_texts()]
    assert lowest == sorted(lowest)
    page.get_by_text("2 are unscored").click()
    expect(rewards).to_have_text(["unscored"] * 2)

    page = opened(folder, "--steps", "0")
    expect(page.locator("#matches")).to_have_text("60 rollouts match, in 30 of the page's 30 groups.")
    page.get_by_text("2 are unscored").click()
    expect(rewards).to_have_text(["unscored"] * 2)


def test_a_long_logs_page_holds_its_unscored_and_its_worst_rollouts(opened, save, monkeypatch):
    monkeypatch.setattr(logged_run, "KEPT_IN_ALL", 8)
    monkeypatch.setattr(logged_run, "KEPT_OF_A_STEP", 8)
    rows = [{"step": n // 200, "prompt": f"Q{n // 2}", "response": f"A{n}", "reward": n % 2} for n in range(600)]
    rows[150]["reward"] = rows[351]["reward"] = None
    rows[555]["reward"] = -3
    page = opened(save("log.jsonl", rows))
    page.select_option("[name=order]", "lowest")
    expect(page.locator(".rollout .text").first).to_have_text("A555")
    page.get_by_text("2 are unscored").click()
    assert set(page.locator(".rollout .turns").all_inner_texts()) == {"A150", "A351"}


def test_a_link_leads_to_one_rollout(opened, tmp_path):
    page = opened(runs.recorded(tmp_path / "run", rows := list(runs.phrase_rows(steps=2, groups=1))))
    page.evaluate("location.hash = '#groups?group=1&rollout=0'")
    expect(page.locator(".rollout .text")).to_have_text([rows[0]["responses"][0]])


def test_a_task_is_followed_by_its_id_and_back_keeps_the_place(opened, tmp_path):
    long_result = "A line.\n" * 100
    rows = [
        {"step": step, "group": task, "responses": [runs.agent(f"Hi {step}{task}{n}", long_result) for n in range(2)]}
        for step, task in product(range(4), range(3))
    ]
    page = opened(runs.of_agents(tmp_path / "run", rows))
    page.click("#more")
    last = page.locator(".group").nth(11)
    last.get_by_text("thinking").first.click()
    last.locator(".result").first.evaluate("box => box.scrollTop = 500")
    link = last.get_by_text("this prompt at every step")
    link.scroll_into_view_if_needed()
    before = link.bounding_box()
    link.click()
    expect(page.locator(".group h3")).to_contain_text([f"Step {step}, group 0" for step in (3, 2, 1, 0)])
    expect(page.locator(".group")).to_have_count(4)
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(last.get_by_text("Let me book.").first).to_be_visible()
        assert link.bounding_box() == before
        assert last.locator(".result").first.evaluate("box => box.scrollTop") == 500


def test_groups_that_are_numbered_anew_at_each_step_are_followed_by_their_text(opened, save):
    rows = [
        {"step": step, "group": number, "prompt": f"Q{(step + number) % 2}", "responses": ["A", "B"], "reward": [0, 1]}
        for step, number in product(range(3), range(2))
    ]
    page = opened(save("log.jsonl", rows))
    page.locator(".group", has_text="Q1").first.get_by_text("this prompt at every step").click()
    expect(page.locator(".group > .turns")).to_have_text(["Q1"] * 3)


def test_a_match_deep_in_a_tools_result_is_in_view_and_a_phone_has_one_column(opened, tmp_path):
    conversation = runs.agent("Hello", "A line.\n" * 300 + "No seats left.\n" + "A line.\n" * 300)
    conversation[1]["content"] += " Wait.\n" * 100
    page = opened(runs.of_agents(tmp_path / "run", [{"responses": [conversation]}]))
    page.set_viewport_size({"width": 375, "height": 700})
    page.fill("[name=text]", "no seats")
    page.locator(".rollout .turns").evaluate("box => box.scrollIntoView()")
    expect(page.locator("mark")).to_be_in_viewport(ratio=1)
    call, result = page.locator(".call").bounding_box(), page.locator(".result").bounding_box()
    assert call["x"] == result["x"] and call["width"] == result["width"] > 280
    page.wait_for_function("document.documentElement.scrollWidth <= 375")


def test_a_prompts_edit_that_was_rolled_back_says_so_and_names_the_prompt(opened, command, tmp_path):
    folder = runs.with_a_prompts_own_edit(tmp_path / "run")
    assert command("rollback", folder, 1, "--prompt", "gamed").status == 0
    assert "The gamed question" in command("history", folder).out
    page = opened(folder)
    heading = page.locator(".update h3").inner_text()
    assert "rolled back" in heading and "Adopted" not in heading
    page.locator(".update").get_by_text("The gamed question").click()
    expect(page.locator("#matches")).to_contain_text("72 rollouts match, in 12 of")


def test_small_rewards_and_close_ones_have_enough_digits(opened, save):
    rewards = [[0.9991, 0.9994], [0.00104, 0.00101]]
    rows = [{"step": step, "prompt": "Q", "responses": ["A", "B"], "reward": rewards[step]} for step in range(2)]
    page = opened(save("log.jsonl", rows))
    expect(page.locator(".rollout > b")).to_have_text(
        [f"reward {r}" for r in ("0.00104", "0.00101", "0.9994", "0.9991")]
    )
    values = [None, 0, -1e-17, 0.05, -0.00123456, 0.5, 1234.5]
    shown = ["none", "0.00", "0.00", "0.05", "-0.00123", "0.50", "1234.50"]
    assert page.evaluate("values => values.map((value) => readable(value))", values) == shown
    assert [readable(value) for value in values] == shown


def test_a_small_rewards_curve_is_not_flattened_by_the_outcome(opened, save):
    row = {"prompt": "Q", "responses": ["A", "B"], "outcome": [0, 1]}
    page = opened(save("log.jsonl", [row | {"step": n, "reward": [r, r]} for n, r in enumerate([0.00101, 0.00104])]))
    canvas = page.locator("#reward canvas")
    assert canvas.evaluate(POINT, 0)["y"] - canvas.evaluate(POINT, 1)["y"] > 100
    assert canvas.evaluate(TOOLTIP, 1) == "training reward: 0.00104"
