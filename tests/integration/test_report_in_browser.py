"""The report in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report import runs

pytestmark = pytest.mark.integration

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
COLOURED_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, at) => at % 4 === 0 && data[at + 2] - red > 100).length;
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

    def open_(folder):
        assert command("report", folder, "-o", file).status == 0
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


def test_filters_narrow_the_groups(opened, tmp_path):
    page = opened(runs.simulated(tmp_path / "run", "repetition", evolve=False))
    matches, rollouts = page.locator("#matches"), page.locator(".rollout")
    page.fill("[name=first]", "3")
    page.fill("[name=last]", "4")
    expect(matches).to_have_text("8 of 144 groups match.")
    page.select_option("[name=criterion]", "It is good.")
    met = rollouts.count()
    page.select_option("[name=met]", "no")
    assert 0 < met == 64 - rollouts.count() < 64
    page.click("[type=reset]")
    expect(matches).to_have_text("144 of 144 groups match.")
    page.fill("[name=text]", rollouts.first.locator(".text").first.inner_text().upper())
    expect(rollouts).to_have_count(1)
    page.get_by_text("Show such rollouts").first.click()
    expect(rollouts.nth(1)).to_be_visible()
    assert rollouts.count() == page.locator(".rollout", has_text="fails no_repetition").count()


def test_markup_stays_text_and_tool_calls_are_readable(opened, tmp_path):
    page = opened(runs.with_markup(tmp_path / "run"))
    assert page.locator("img").count() == 0 and page.title() == "run · rubricate"
    assert page.locator(".rollout .text").last.inner_text() == runs.MARKUP
    assert page.locator(".call").inner_text() == runs.MARKUP + ' {\n "city": "Oslo"\n}'
