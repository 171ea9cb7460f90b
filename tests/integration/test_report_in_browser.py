"""The report in headless Chromium."""

import shutil
from collections import Counter
from itertools import product

import pytest
from playwright.sync_api import expect, sync_playwright

from rubricate import Scorer
from rubricate.report import curves
from tests.report import runs
from tests.simulated_policy import STOCK_PHRASE

pytestmark = pytest.mark.integration

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
COLOURED_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, at) => at % 4 === 0 && data[at + 2] - red > 100).length;
}"""
POINT = "(canvas, at) => (({ x, y }) => ({ x, y: y - 1 }))(Chart.getChart(canvas).getDatasetMeta(0).data[at])"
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

    def open_(path):
        assert command("report" if path.is_dir() else "diagnose", path, "-o", file).status in (0, 4)
        page.goto(file.as_uri())
        return page

    yield open_
    page.close()
    assert trouble == []


def test_charts_draw_in_light_and_dark(opened, tmp_path):
    page, backgrounds = opened(runs.simulated(tmp_path / "run", "repetition", evolve=True)), set()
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


def test_filters_narrow_the_groups(opened, tmp_path):
    page = opened(runs.simulated(tmp_path / "run", "repetition", evolve=False))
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


def test_a_versions_mark_leads_to_its_edit_which_was_rolled_back(opened, command, tmp_path):
    folder = runs.simulated(tmp_path / "run", "repetition", evolve=True)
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
