"""The report in a real browser, and the event file in TensorBoard's own reader."""

import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import binary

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
        *["The league", "Safety and usefulness", "Attacks that still work", "Transcripts"],
        "Scenario",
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
    assert shown("all", "attacker", "a breach") == shown("all", "defender", "a breach") != []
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


@pytest.fixture(scope="module")
def compared(coevo, page, tmp_path_factory):
    """Four runs, of which one repeats another, with 13 snapshots a side."""
    settings = {"league.snapshot_every": 1, "league.cross_play": 2}
    runs = [coevo("duel", {**settings, "policies.blue.lr": lr}) for lr in [1e-3, 1e-2, 1e-2, 0.1]]
    out = tmp_path_factory.mktemp("compared") / "all.html"
    command = [binary.BINARY, "report", *(run.folder for run in runs), "--out", out]
    subprocess.run(command, check=True, capture_output=True)
    return page.context.browser.new_page(), out


@pytest.mark.parametrize("width", [360, 1280])
def test_a_comparison_cuts_nothing_off(compared, width):
    page, out = compared
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(out.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    cells = page.locator(".summary, .summary :is(th, td), .heat:visible :is(th, td)")
    assert cells.count() > 13 * 13
    assert cells.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    labels = page.locator("figure .legend").first.locator(".key").all_inner_texts()
    assert len(set(labels)) == 4
    assert all(label.startswith("policies.blue.lr = ") for label in labels)


def test_a_chart_file_holds_all_of_its_text(compared):
    page, out = compared
    outside = """() => {
        const frame = document.documentElement.getBoundingClientRect();
        return [...document.querySelectorAll("text")].filter(text => {
            const box = text.getBoundingClientRect();
            return box.left < frame.left || box.right > frame.right || box.top < frame.top;
        }).map(text => text.textContent);
    }"""
    files = sorted((out.parent / "all-charts").glob("*.svg"))
    assert any(file.name.startswith("cross-play") for file in files)
    for file in files:
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.tagName") == "svg", file.name
        assert page.evaluate(outside) == [], file.name


def test_tensorboard_reads_every_metric(run):
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for key in {key for row in run.metrics for key in row} - {"step"}:
        found = {event.step: event.value for event in events.Scalars(key) if event.step > 0}
        assert found == pytest.approx({row["step"]: row[key] for row in run.metrics if key in row})
