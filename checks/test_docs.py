"""Runs the manual's examples and follows its links.

Each page is run from top to bottom in a scratch folder of its own. A `sh` or `python` block is
executed. Any other block needs a marker, which is an HTML comment on a line just above it:

    <!-- file: NAME -->     Write the block to that file. A later block must use the file.
    <!-- append: NAME -->   Add the block to the end of that file.
    <!-- merge: NAME -->    Lay the block's keys over a copy of that scenario, and train the copy.
    <!-- output -->         The last command printed these lines, in this order.
    <!-- illustration -->   A `text` block that is only there to be looked at.
    <!-- not run: WHY -->   A `sh` block that cannot run here. Its coevo commands are still parsed.

Two more markers make each run or sweep of a block cheaper, and can be combined with the others:

    <!-- set: KEY=VALUE ... -->   Add these overrides.
    <!-- tiny model -->           Replace the model `smol` with a tiny random one.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import tomllib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import binary

ROOT = binary.ROOT
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"((?:^<!--[^\n]*-->\n)*)^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MARKERS = {"file", "append", "merge", "output", "illustration", "not run", "set", "tiny model"}
TINY_MODEL = "models.smol={ init = { layers = 1, hidden = 16, heads = 2, context = 2048 } }"
# This page describes the source code, so its diagrams and Rust excerpts need no markers.
ARCHITECTURE = "architecture.md"
# The manual's examples name this server. The tests put their own in its place.
EXAMPLE_ENDPOINT = "http://localhost:8000/v1"

# Comes before each shell block. The overrides go last, so that they win over the block's own.
SHELL_PRELUDE = """
set -euo pipefail
overrides=("$@")
# A server that a block leaves running ends with it.
trap 'for job in $(jobs -p); do pkill -P "$job"; kill "$job"; done 2>/dev/null || true' EXIT
coevo() {
    if [[ $1 = run || $1 = sweep ]]; then "$COEVO" "$@" "${overrides[@]}"; else "$COEVO" "$@"; fi
}
cargo() {
    [ "${*:1:3}" = "run --release --" ] && coevo "${@:4}"
}
"""


class BrokenExampleError(Exception):
    pass


@dataclass(frozen=True)
class Block:
    line: int
    markers: dict[str, str]
    language: str
    text: str

    @property
    def overrides(self):
        settings = shlex.split(self.markers.get("set", ""))
        if "tiny model" in self.markers:
            settings.append(TINY_MODEL)
        return [word for setting in settings for word in ("--set", setting)]


def blocks(page):
    for match in BLOCK.finditer(page):
        comments = re.findall(r"<!-- ([^:\n]*?)(?:: (.*?))? -->", match[1])
        yield Block(page.count("\n", 0, match.end(1)) + 1, dict(comments), match[2], match[3])


def prose(page):
    return BLOCK.sub("", page)


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def inline_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(toml_entries(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline_toml, value)) + "]"
    return json.dumps(value)


def toml_entries(table):
    return [f"{json.dumps(key)} = {inline_toml(value)}" for key, value in table.items()]


def coevo_commands(script):
    """The arguments of each `coevo` in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if "coevo" in words:
            yield words[words.index("coevo") + 1 :]


class Reader:
    """Does what a page says, in one folder."""

    def __init__(self, folder):
        self.folder = folder
        self.printed = ""
        self.unused_files = set()

    def read(self, page, *, describes_source=False):
        if re.search(r"^\s*(```|~~~)", prose(page), re.MULTILINE):
            raise BrokenExampleError("a code fence is indented, unclosed or not plain ```")
        for block in blocks(page):
            if describes_source and block.language in {"text", "mermaid", "rust"}:
                continue
            try:
                self.follow(block)
            except BrokenExampleError as error:
                raise BrokenExampleError(f"the block at line {block.line}: {error}") from None
        if self.unused_files:
            raise BrokenExampleError(f"no command uses {', '.join(sorted(self.unused_files))}")

    def follow(self, block):
        markers = block.markers
        if unknown := markers.keys() - MARKERS:
            raise BrokenExampleError(f"unknown marker: {', '.join(unknown)}")
        if name := markers.get("file") or markers.get("append"):
            with (self.folder / name).open("a" if "append" in markers else "w") as file:
                file.write(block.text)
            self.unused_files.add(name)
        elif name := markers.get("merge"):
            self.train_merged(self.folder / name, block)
        elif "output" in markers:
            self.expect_output(block.text)
        elif "illustration" in markers and block.language == "text":
            pass
        elif markers.get("not run") and block.language == "sh":
            for arguments in coevo_commands(block.text):
                self.parse(arguments)
        elif block.language == "sh":
            self.run(["bash", "-c", SHELL_PRELUDE + block.text, "bash", *block.overrides])
            for arguments in coevo_commands(block.text):
                # `coevo check` alone would not evaluate the scenario's expressions.
                if arguments[0] in {"run", "play"}:
                    self.note_used(arguments[1])
                elif arguments[0] == "audit":
                    self.unused_files -= set(arguments)
            self.unused_files -= set(re.findall(r"python3 (\S+)", block.text))
        elif block.language == "python":
            self.run([sys.executable, "-c", block.text])
        else:
            raise BrokenExampleError("it is not run, and has no marker that says why")

    def run(self, command):
        result = subprocess.run(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        self.printed = result.stdout
        if result.returncode != 0:
            raise BrokenExampleError(f"exit status {result.returncode}\n{result.stdout[-4000:]}")

    def note_used(self, scenario):
        """A scenario that has been played has used itself and the files that it names."""
        if scenario in self.unused_files:
            text = (self.folder / scenario).read_text()
            self.unused_files -= {scenario, *(name for name in self.unused_files if name in text)}

    def train_merged(self, scenario, block):
        table = merged(tomllib.loads(scenario.read_text()), tomllib.loads(block.text))
        copy = scenario.with_name(f"line-{block.line}.toml")
        copy.write_text("\n".join(toml_entries(table)))
        self.run([binary.BINARY, "run", copy, *block.overrides])

    def expect_output(self, text):
        # Searching an iterator consumes it, which holds the lines to their order.
        printed = map(str.strip, self.printed.splitlines())
        for line in map(str.strip, text.splitlines()):
            if line not in printed:
                raise BrokenExampleError(f"{line!r} is not in the output:\n{self.printed}")

    def parse(self, arguments):
        """Has coevo read a command's options and `--set` keys, without carrying it out."""
        self.run([binary.BINARY, *arguments, "--help"])
        if arguments[0] == "run":
            settings = [arguments[at + 1] for at, word in enumerate(arguments) if word == "--set"]
            self.run([binary.BINARY, "check", arguments[1], *(f"--set={s}" for s in settings)])


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    """Each relative link of a page, as the file that it names and the anchor in it."""
    text = re.sub(r"`[^`]*`", "", prose(path.read_text()))
    for link in re.findall(r"\]\(([^)\s]+)\)", text):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            yield (path.parent / name).resolve() if name else path, anchor


def broken_links(path):
    return [
        f"{target.name}#{anchor}"
        for target, anchor in links(path)
        if not target.exists() or (anchor and anchor not in anchors(target.read_text()))
    ]


class Judge(BaseHTTPRequestHandler):
    """A chat-completions server that marks a request by its length."""

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": f"Score: {1 + len(request) % 5}"}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.fixture
def reader(tmp_path, monkeypatch):
    if not binary.BINARY.is_file():
        pytest.exit(binary.MISSING, returncode=pytest.ExitCode.USAGE_ERROR)
    monkeypatch.setenv("COEVO", str(binary.BINARY))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1", prepend=",")
    # The examples' `python3` must be the one that has the checks' packages.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    # Some pages start these programs from a clone.
    for folder in ["scenarios/textarena", "scenarios/data", "examples"]:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    return Reader(tmp_path)


each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))


@each_page
def test_the_examples_run(path, reader, endpoint):
    page = path.read_text().replace(EXAMPLE_ENDPOINT, endpoint)
    reader.read(page, describes_source=path.name == ARCHITECTURE)


@each_page
def test_commands_in_sentences_have_real_options(path, reader):
    for command in set(re.findall(r"`coevo ([a-z][^`]*)`", prose(path.read_text()))):
        # A sentence may name an option without its value, so this looks in the help.
        reader.run([binary.BINARY, command.split()[0], "--help"])
        assert set(re.findall(r"--[\w-]+", command)) <= set(re.findall(r"--[\w-]+", reader.printed))


@each_page
def test_the_links_resolve(path):
    assert broken_links(path) == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(PAGES[0])}
    assert set(PAGES[1:]) - linked == set()


SCENARIO = """<!-- file: a.toml -->
```toml
roles.a.script = "yes"
turns = [{ role = "a", reward = "a == 'yes'" }]
train.steps = 1
```
"""
RUN = "```sh\ncoevo run a.toml\n```\n"


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (SCENARIO.replace("script", "scrypt") + RUN, "scrypt"),
        (SCENARIO.replace("a == 'yes'", "number(a) + 1") + RUN, "exit status 2"),
        (SCENARIO + RUN.replace("run", "check"), "no command uses a.toml"),
        (SCENARIO + RUN + "<!-- output -->\n```text\nNot this\n```\n", "not in the output"),
        (SCENARIO + RUN + "<!-- merge: a.toml -->\n```toml\ntrain.stepz = 1\n```\n", "stepz"),
        ("```sh\nfalse\ntrue\n```\n", "exit status 1"),
        ("```python\nimport no_such_module\n```\n", "no_such_module"),
        ("```toml\ntrain.steps = 1\n```\n", "has no marker"),
        ("<!-- illustration -->\n```toml\ntrain.steps = 1\n```\n", "has no marker"),
        ("<!-- skip -->\n```sh\ntrue\n```\n", "unknown marker"),
        ("- In a list:\n  ```sh\n  false\n  ```\n", "code fence"),
        ("<!-- not run: slow -->\n```sh\ncoevo run kuhn-poker --sedes 1\n```\n", "--sedes"),
        ("<!-- not run: slow -->\n```sh\ncoevo run kuhn-poker --set sede=1\n```\n", "sede"),
    ],
    ids=lambda value: "page" if "\n" in value else value,
)
def test_a_broken_example_fails(page, cause, reader):
    with pytest.raises(BrokenExampleError, match=cause):
        reader.read(page)


def test_a_broken_link_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[a](#a-title) [b](page.md#other) [c](gone.md)\n")
    assert broken_links(page) == ["page.md#other", "gone.md#"]
