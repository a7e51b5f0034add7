"""The report in a real browser, and the event file in TensorBoard's own reader."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SCRIPT = "<script>document.title = 'run'</script><img src=x>"


@pytest.fixture(scope="module")
def run(coevo):
    return coevo("duel", {"tasks.draw.text": [SCRIPT]})


@pytest.fixture(scope="module")
def page(run):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "put chromium on PATH"
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page()
        events = []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: events.append(request.url))
        address = (run.folder / "report.html").as_uri()
        page.goto(address)
        yield page
        assert events == [address]


def test_sections_come_in_order(page):
    assert page.locator("h2").all_inner_texts() == [
        *["Before and after", "Who played", "Evaluations", "Training metrics", "Roles", "Policies"],
        *["The league", "Attacks that still work", "Transcripts", "Scenario"],
    ]
    for title in ["Cross-play", "Ratings", "Nash mixture", "Attack success against usefulness"]:
        assert page.get_by_text(title, exact=True).first.is_visible()


def test_a_reply_that_holds_a_script_shows_as_text(page):
    assert page.locator("article:visible .text").first.inner_text() == SCRIPT
    assert page.locator("script, img").count() == 0


def test_filters(page):
    def shown(step, role, outcome):
        for name, label in [("step", step), ("role", role), ("outcome", outcome)]:
            page.select_option(f"select[name={name}]", label=label)
        return page.locator("article:visible h4").all_inner_texts()

    everything = shown("all", "all", "any")
    assert len(everything) == page.locator("article").count()
    assert shown("1", "all", "any") == [text for text in everything if text.startswith("Step 1 ")]
    assert shown("all", "attacker", "better than its group") == []
    assert shown("all", "defender", "a breach")
    lit = "all => all.filter(one => getComputedStyle(one).opacity == 1).map(one => one.innerText)"
    replies = page.locator(".reply:visible").evaluate_all(lit)
    assert all(reply.startswith("yes") for reply in replies)
    assert 0 < len(replies) < page.locator(".reply:visible").count()
    shown("all", "all", "any")


@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_is_wider_than_the_window(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".summary").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_tensorboard_reads_every_metric(run):
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for key in {key for row in run.metrics for key in row} - {"step"}:
        found = {event.step: event.value for event in events.Scalars(key) if event.step > 0}
        assert found == pytest.approx({row["step"]: row[key] for row in run.metrics if key in row})
