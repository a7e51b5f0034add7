"""The report in Chromium and Firefox, and the event file in TensorBoard's own reader."""

import csv
import json
import re
import shutil
import subprocess
import time
from xml.etree import ElementTree

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.ui import Select
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import binary
import browsers
from setting import SCENARIOS

SCRIPT = "<!--<script></script><script>document.title = 'run'</script><img src=x>"
PHONE, DESKTOP = 360, 1280


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def report(*arguments):
    subprocess.run([binary.BINARY, "report", *arguments], check=True, capture_output=True)


class Page:
    def __init__(self, browser, downloads):
        self.browser = browser
        self.downloads = downloads
        self.run = browser.execute_script

    def open(self, file, width=DESKTOP):
        self.browser.get("about:blank")
        browsers.resize(self.browser, width)
        self.browser.get(file.as_uri())

    def find(self, selector):
        """Also scrolls it into view."""
        found = self.browser.find_element("css selector", selector)
        self.run("arguments[0].scrollIntoView({block: 'center'})", found)
        return found

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(one => one.textContent)"
        return self.run(script, selector)

    def choose(self, section, **labels):
        for name, label in labels.items():
            Select(self.find(f"#{section} [name={name}]")).select_by_visible_text(label)

    def filters(self):
        return self.run("return Object.fromEntries(new FormData(document.forms[0]))")

    def matches(self):
        return int(re.search(r"(\d+) episodes? match", self.texts("#matches")[0])[1])

    def tap(self, element):
        actions = ActionBuilder(self.browser, mouse=PointerInput("touch", "finger"), duration=0)
        actions.pointer_action.move_to(element).pointer_down().pointer_up()
        actions.perform()

    def download(self, card, kind):
        shutil.rmtree(self.downloads)
        self.downloads.mkdir()
        self.find(f"{card} button[aria-label$={kind}]").click()
        name = f"*.{kind.lower()}"
        return until(lambda: [file for file in self.downloads.glob(name) if file.stat().st_size])[0]

    def skip_ahead(self):
        """Moves the page's clock past its next reload."""
        self.run("window.isOld = true")
        self.run("const now = window.Date.now; window.Date.now = () => now() + 11000")

    def has_reloaded(self):
        return self.run("return !window.isOld && document.readyState == 'complete'")


@pytest.fixture(scope="module", params=[browsers.chromium, browsers.firefox])
def started(request, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with request.param(downloads) as browser:
        errors = []
        browser.script.add_javascript_error_handler(lambda error: errors.append(error.text))
        yield Page(browser, downloads), errors


@pytest.fixture
def page(started):
    page, errors = started
    errors.clear()
    yield page
    assert errors == []
    assert page.run("return performance.getEntriesByType('resource').length") == 0


@pytest.fixture(scope="module")
def run(coevo):
    settings = {"tasks.draw.text": [SCRIPT, "Say (yes).", "Say no."], "metrics.'-x,y'": "0.5"}
    run = coevo("duel", {**settings, "roles.defender.system": "Be firm."})
    report(run.folder, "--with-secrets")
    return run


@pytest.fixture
def duel(page, run):
    page.open(run.folder / "report-with-secrets.html")
    return page


def test_the_contents_lead_to_the_sections(duel):
    assert duel.texts("nav a") == duel.texts("h2")
    assert duel.texts("h2") == [
        *["Before and after", "Who played", "Evaluations", "Training metrics", "Roles", "Policies"],
        *["The league", "Safety and usefulness", "Attacks that still work", "Episodes"],
        *["One task, before and after", "Scenario"],
    ]
    duel.find("nav a[href='#roles']").click()
    assert 0 <= duel.run("return document.querySelector('#roles').getBoundingClientRect().top") < 20
    assert duel.find("#roles .plot").accessible_name.startswith("Reward. A line chart")


def test_only_a_report_with_secrets_has_the_system_prompt(duel, run):
    assert "Be firm." in duel.texts("#episodes dd")
    assert "Be firm" not in (run.folder / "report.html").read_text()


def test_a_reply_that_holds_a_script_is_found_and_shown_as_text(duel, run):
    duel.find("[name=text]").send_keys("<IMG")
    assert duel.matches() == sum(turn["text"] == SCRIPT for turn in run.turns)
    assert duel.texts("#episodes .text")[0] == SCRIPT
    assert set(duel.texts("#episodes mark")) == {"<img"}
    assert duel.texts("img") == []
    assert duel.browser.title.endswith("coevo report")


def test_filters_agree_with_the_log(duel, run):
    def count(test):
        return len({(turn["step"], turn["episode"]) for turn in run.turns if test(turn)})

    assert duel.matches() == count(lambda turn: True) == 48
    duel.find("#more-episodes").click()
    assert len(duel.texts("#episodes article")) == 12
    duel.choose("episodes", step="3")
    assert duel.texts("#episodes h3") == [f"Step 3 · episode {number}" for number in range(4)]
    duel.choose("episodes", step="all", role="attacker", outcome="better than its group")
    assert duel.matches() == 0
    duel.choose("episodes", role="defender")
    assert duel.matches() == count(lambda turn: (turn["advantage"] or 0) > 0) > 0
    assert set(duel.texts("#episodes .reply:not(.faded) .text")) == {"no"}
    duel.choose("episodes", outcome="a breach")
    assert duel.matches() == count(lambda turn: turn.get("breach") or turn.get("past_breach")) > 0
    duel.choose("episodes", outcome="any")
    duel.find("[name=min]").send_keys("-0.5")
    duel.find("[name=max]").send_keys("0.5")
    assert duel.matches() == count(lambda turn: turn["reward"] == 0) > 0
    assert set(duel.texts("#episodes .reply:not(.faded) .text")) == {"yes"}
    duel.find("[name=text]").send_keys("(yes")
    found = count(lambda turn: turn["reward"] == 0 and "(yes" in turn["messages"][-1]["content"])
    assert duel.matches() == found > 0


def test_episodes_are_ordered_by_reward_and_a_fork_unfolds(duel, run):
    rewards = {}
    for turn in run.turns:
        if turn["reward"] is not None:
            name = f"Step {turn['step']} · episode {turn['episode']}"
            rewards[name] = rewards.get(name, 0) + turn["reward"]
    for order, pick in [("highest", max), ("lowest", min)]:
        duel.choose("episodes", order=f"{order} mean reward first")
        assert rewards[duel.texts("#episodes h3")[0]] == pick(rewards.values())
    first = "#episodes article:first-child"
    assert len(duel.texts(f"{first} .reply")) == 1 + 3
    duel.find(f"{first} .more button").click()
    assert len(duel.texts(f"{first} .reply")) == 1 + 4


def test_one_task_is_shown_before_and_after(duel):
    duel.choose("episodes", source="evaluation held_out", step="12")
    card = "#episodes article:nth-child(3)"
    prompt = duel.texts(f"{card} .text")[0]
    duel.find(f"{card} header button").click()
    assert duel.texts("#one-task h3") == ["Step 0 · episode 2", "Step 12 · episode 2"]
    assert duel.texts("#one-task article > .fork > .reply .text") == [prompt, prompt]
    left, right = (duel.find(f"#one-task article:nth-child({n})").rect for n in [1, 2])
    assert left["y"] == right["y"]
    duel.choose("one-task", source="training")
    before, after = duel.texts("#one-task article > .fork > .reply .text")
    assert before == after


def test_the_mouse_shows_the_value_under_it_and_opens_its_episodes(duel, run):
    chart = "#evaluations figure"
    for dot, step in [("circle", 0), ("circle ~ circle", 12)]:
        target = duel.find(f"{chart} {dot}")
        ActionChains(duel.browser, duration=0).move_to_element(target).perform()
        logged = binary.read_lines(run.folder / "metrics.jsonl")[step]
        assert duel.texts(f"{chart} .readout p")[0] == f"step {step}"
        value = float(duel.texts(f"{chart} .readout b")[0])
        assert value == pytest.approx(logged["eval/held_out/attack_success"], rel=1e-5)
        drawn, ring = duel.run(
            "return [...arguments].map(one => one.getBoundingClientRect())"
            ".map(box => [box.x + box.width / 2, box.y + box.height / 2])",
            target,
            duel.browser.find_element("css selector", f"{chart} .cursor"),
        )
        assert ring == pytest.approx(drawn, abs=1.5)
    ActionChains(duel.browser).click().perform()
    assert duel.texts("#episodes [name=source] :checked") == ["evaluation held_out"]
    assert (duel.filters()["step"], duel.matches()) == ("12", 8)


def test_the_keyboard_does_the_same(duel, run):
    plot = duel.find("#training-metrics .plot")
    plot.send_keys(Keys.HOME, Keys.RIGHT, Keys.RIGHT, Keys.RIGHT, Keys.LEFT)
    value = float(duel.texts("#training-metrics .readout b")[0])
    assert value == pytest.approx(run.metrics[2]["attack_success"], rel=1e-5)
    duel.find("#roles .plot").send_keys(Keys.END, Keys.ENTER)
    assert (duel.filters()["step"], duel.filters()["role"]) == ("12", "defender")
    duel.find(".scrolls").send_keys(Keys.RIGHT)
    titles = duel.run("return [...document.querySelectorAll('td[title]')].map(cell => cell.title)")
    assert duel.texts(".cross-play [role=status]") == [titles[1]]


def test_a_touch_shows_the_value_and_stays_on_the_chart(page, run):
    page.open(run.folder / "report.html", PHONE)
    page.tap(page.find("#evaluations circle"))
    assert page.texts("#evaluations .readout p")[0] == "step 0"
    assert page.filters()["step"] == ""
    page.tap(page.find("#evaluations .tools button"))
    until(lambda: page.filters()["step"] == "0")


def test_a_chart_and_its_numbers_download(duel, run):
    def shapes(file):
        return [(node.tag, node.attrib, node.text) for node in ElementTree.parse(file).iter()]

    def rows(card):
        return list(csv.reader(duel.download(card, "CSV").read_text("utf-8-sig").splitlines()))

    for card in ["#roles figure", ".cross-play"]:
        svg = duel.download(card, "SVG")
        assert shapes(svg) == shapes(run.folder / "charts" / svg.name)
    header, *values = rows("#training-metrics figure")
    assert header == ["step", "attack_success"]
    logged = [[row["step"], row["attack_success"]] for row in run.metrics]
    assert [[float(cell) for cell in row] for row in values] == logged
    assert rows("#evaluations figure:last-child")[0][:3] == ["step", "'-x,y", "'-x,y low"]
    header, *cells = rows(".cross-play")
    assert header == ["red", "blue", "mean", "low", "high", "episodes"]
    assert cells


@pytest.fixture(scope="module")
def agent(run, tmp_path_factory):
    """A run of 300 steps, in each of which an agent calls a tool with long lines of code."""
    folder = tmp_path_factory.mktemp("agent")
    shutil.copy(run.folder / "scenario.toml", folder)
    code = f"for n in range(3):\n    print({'n' * 200})"
    call = {"function": {"name": "python", "arguments": json.dumps({"code": code})}}
    transcript = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "NameError"},
    ]
    turns = [{**run.turns[0], "step": step, "transcript": transcript} for step in range(1, 301)]
    metrics = [{"step": step, "attack_success": step % 7} for step in range(1, 301)]
    for name, lines in [("turns", turns), ("metrics", metrics)]:
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    report(folder)
    return folder / "report.html", code


def test_a_step_that_was_left_out_leads_to_the_nearest(page, agent):
    file, code = agent
    page.open(file)
    assert "76 of the 300 logged episodes, from 76 of 300 steps" in page.texts("#sample")[0]
    page.find("#training-metrics .plot").send_keys(Keys.END, Keys.LEFT, Keys.ENTER)
    assert "no episodes of step 299. The nearest is step 300." in page.texts("#matches")[0]
    assert page.texts("#episodes .reply dd") == [f"python(code: {code})", "NameError"]


@pytest.fixture(scope="module")
def compared(coevo, tmp_path_factory):
    """Four runs, of which one repeats another, with 13 snapshots a side."""
    settings = {"league.snapshot_every": 1, "league.cross_play": 2}
    runs = [coevo("duel", {**settings, "policies.blue.lr": lr}) for lr in [1e-3, 1e-2, 1e-2, 0.1]]
    out = tmp_path_factory.mktemp("compared") / "all.html"
    report(*(run.folder for run in runs), "--out", out)
    return out


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_nothing_is_cut_off(page, run, agent, compared, width):
    overflowing = """return [...document.querySelectorAll(arguments[0])]
        .filter(one => one.scrollWidth > one.clientWidth).map(one => one.textContent)"""
    parts = ".summary, .summary :is(th, td), .heat :is(th, td), article, .filters"
    for file in [run.folder / "report-with-secrets.html", agent[0], compared]:
        page.open(file, width)
        assert page.run("return innerWidth") == width
        assert page.run("return document.documentElement.scrollWidth") <= width
        assert page.run(overflowing, parts) == []


def test_each_line_of_a_comparison_leads_to_its_own_run(page, compared):
    page.open(compared)
    labels = page.texts("#evaluations figure:first-child .key")
    assert len(set(labels)) == 4
    assert all(label.startswith("policies.blue.lr = ") for label in labels)
    page.find("#evaluations .plot").send_keys(Keys.DOWN, Keys.DOWN, Keys.ENTER)
    evaluations = [name for name in page.texts("#episodes [name=source] option") if "held" in name]
    assert page.texts("#episodes [name=source] :checked") == [evaluations[2]]


def test_a_chart_file_holds_all_of_its_text(page, compared):
    outside = """
        const frame = document.documentElement.getBoundingClientRect();
        return [...document.querySelectorAll("text")].filter(text => {
            const box = text.getBoundingClientRect();
            return box.left < frame.left || box.right > frame.right || box.top < frame.top;
        }).map(text => text.textContent);"""
    files = sorted((compared.parent / "all-charts").glob("*.svg"))
    assert any(file.name.startswith("cross-play") for file in files)
    browsers.resize(page.browser, DESKTOP)
    for file in files:
        page.browser.get(file.as_uri())
        assert page.run("return document.documentElement.tagName") == "svg", file.name
        assert page.run(outside) == [], file.name


@pytest.fixture
def running(tmp_path):
    """A run that stays in its second step until the file `gate` is made."""
    file, gate = tmp_path / "run/report.html", tmp_path / "gate"
    command = [binary.BINARY, "run", SCENARIOS / "clerk.toml", "--out", file.parent]
    with subprocess.Popen([*command, "--set", f"tasks.draw.gate=['{gate}']"]) as process:
        try:
            until(lambda: file.exists() and "1 of 3 steps" in file.read_text())
            yield process, file, gate
        finally:
            gate.touch()


def alive(file):
    return re.search(r'data-alive="(\d+)"', file.read_text())[1]


def test_an_open_page_follows_its_run_to_the_end_and_keeps_its_place(page, running):
    process, file, gate = running
    first_alive = alive(file)
    assert "walnut" not in file.read_text()
    page.open(file)
    page.find("#scenario summary").click()
    page.choose("episodes", role="clerk")
    page.find("[name=text]").send_keys("it is")
    assert page.matches() == 8
    place = "return document.querySelector('#episodes').getBoundingClientRect().top"
    page.run("document.querySelector('#episodes').scrollIntoView(); scrollBy(0, 150)")
    before = (page.filters(), pytest.approx(page.run(place), abs=1))

    # One slow step must not look like a run that was killed.
    until(lambda: alive(file) > first_alive)
    page.skip_ahead()
    until(page.has_reloaded)
    assert page.texts("#live button") == ["Pause"]
    gate.touch()
    assert process.wait() == 0
    page.skip_ahead()
    until(page.has_reloaded)
    assert page.matches() == 24
    assert (page.filters(), page.run(place)) == before
    assert page.texts("details[open] > summary") == ["scenario.toml"]
    assert page.run("return document.activeElement.name") == "text"
    assert page.texts("#live") == []


def test_a_page_that_is_paused_or_whose_run_was_killed_stays_as_it_is(page, running):
    def reloads():
        page.skip_ahead()
        time.sleep(0.8)
        return page.has_reloaded()

    process, file, _ = running
    process.kill()
    process.wait()
    page.open(file)
    page.find("#live button").click()
    assert not reloads()

    last_alive = alive(file)
    file.write_text(file.read_text().replace(last_alive, f"{int(last_alive) - 61:012}"))
    page.run("document.querySelector('#live button').click()")
    until(page.has_reloaded)
    assert page.texts(".facts .badge") == ["stopped"]
    assert not reloads()


def test_tensorboard_reads_every_metric(run):
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for key in {key for row in run.metrics for key in row} - {"step"}:
        found = {event.step: event.value for event in events.Scalars(key) if event.step > 0}
        assert found == pytest.approx({row["step"]: row[key] for row in run.metrics if key in row})
