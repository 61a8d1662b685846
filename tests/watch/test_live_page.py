"""The live page in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.watch.services import until
from tests.watch.shown import CORRUPT, NASTY, RESENT, SENT, Shown

# The middle of the pixels that have the colour of the highest rate.
_HOTTEST = """canvas => {
  const hex = getComputedStyle(canvas).getPropertyValue("--high").trim();
  const wanted = [1, 3, 5].map(i => parseInt(hex.slice(i, i + 2), 16)), found = [];
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (let i = 0; i < data.length; i += 4)
    if (wanted.every((part, j) => data[i + j] === part)) found.push(i / 4);
  const middle = all => (Math.min(...all) + Math.max(...all) + 1) / 2;
  const x = middle(found.map(i => i % canvas.width));
  return { x, y: middle(found.map(i => Math.floor(i / canvas.width))) };
}"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and trouble.append(said.text))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or trouble.append(sent.url))
    yield page
    page.close()
    assert trouble == []


def hover_over_the_most_errors(page):
    page.click("button:text-is('errors')")
    page.wait_for_selector("main[data-measure=errors]")
    canvas = page.locator("#hosts canvas")
    canvas.hover(position=canvas.evaluate(_HOTTEST))
    page.wait_for_selector("#tip table")
    return [row.locator("td, th").all_text_contents()[1:] for row in page.locator("#tip tr").all()]


def test_a_fault_with_hostile_names_comes_and_goes(page, tmp_path, caplog):
    def shows(selector, words):
        def look():
            shown.run()
            return words in "".join(page.locator(f"{selector}:visible").all_text_contents())

        return until(look, words)

    with Shown(["gpu10", NASTY, "gpu9"], [NASTY, "0"]).running(tmp_path, caplog) as shown:
        shown.jobs = {NASTY: NASTY}
        shown.rates[NASTY][0] = (5e9, 400, 0)
        shown.rates["gpu9"][1, RESENT], shown.rates["leaf0"][1, SENT] = 80, 1e9
        shown.run(5)
        page.goto(shown.url)
        assert page.text_content(".finding h2 a") == f"{NASTY}/{NASTY} ↔ leaf0/p1"
        assert page.text_content("h1") == "1 error"
        assert page.is_visible("#simulated")
        assert f"Jobs hit. {NASTY}" in page.text_content(".finding")
        assert page.locator(".chain b").all_text_contents() == ["errors", "retransmission"]
        assert page.text_content("#jobs td") == NASTY
        assert hover_over_the_most_errors(page) == [
            [f"{NASTY}/{NASTY}", "leaf0/p1"],
            ["40 Gb/s", "8 Gb/s"],
            ["400/s", "0/s"],
            ["not counted", "not counted"],
            ["0/s", "0/s"],
        ]
        page.mouse.move(0, 0)
        page.wait_for_selector("#tip", state="hidden")
        page.click(".finding h2 a")
        page.wait_for_selector("#tip:has-text('leaf0/p1')")
        assert page.locator("img").count() == 0

        def ground():
            return page.evaluate("getComputedStyle(document.body).backgroundColor")

        light = ground()
        page.emulate_media(color_scheme="dark")
        assert ground() != light

        shown.rates[NASTY][0, CORRUPT] = shown.rates["gpu9"][1, RESENT] = 0
        shows("h1", "No open alerts")
        assert page.locator(".finding").count() == 0
        page.wait_for_selector("#trouble:has-text('The rules last ran')")
        shown.leads = False
        shows("#trouble", "is a follower")
        shown.leads = True
        shows("body:not(.stale) h1", "No open alerts")
    page.wait_for_selector("#trouble:has-text('does not answer')")


def test_one_bad_port_among_100_000_can_be_pointed_at(page, tmp_path, caplog):
    hosts, nics = [f"gpu{number}" for number in range(2500)], [f"n{number}" for number in range(40)]
    with Shown(hosts, nics, has_leaves=False).running(tmp_path, caplog) as shown:
        shown.rates["gpu1789"][23, CORRUPT] = 400
        shown.run(3)
        page.goto(shown.url)
        assert hover_over_the_most_errors(page)[0] == ["gpu1789/n23"]
        assert page.locator("#hosts canvas").bounding_box()["height"] < 700
