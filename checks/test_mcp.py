"""Functions that are MCP servers, against one built on the official Python SDK."""

import sys
import time
from pathlib import Path

import pytest

from calling import RunFailedError, call

SERVER = '''
import asyncio, os, sys, time
from mcp.server import MCPServer

server = MCPServer("checks")

@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b

@server.tool()
def divide(a: int, b: int) -> float:
    return a / b

@server.tool()
def lines() -> list[str]:
    return ["un", "deux é"]

@server.tool()
async def work(seconds: float, label: int = 0) -> str:
    time.sleep(seconds)  # Blocks, so the server takes one call at a time.
    return "done"

arrived = set()

@server.tool()
async def meet(label: int, count: int) -> str:
    arrived.add(label)
    while len(arrived) < count:
        await asyncio.sleep(0.01)
    return "met"

@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(1)

with open("pid", "w") as file:
    file.write(str(os.getpid()))
server.run()
'''


@pytest.fixture
def server(tmp_path):
    """The replies to some calls. The server must not outlive the run."""
    (tmp_path / "server.py").write_text(SERVER, "utf-8")

    def run(*calls, timeout=120, concurrency=1):
        function = {"mcp": [sys.executable, "server.py"], "timeout": timeout}
        # Calls of several episodes can overlap only in a server that they share.
        return call(
            tmp_path, function | {"concurrency": concurrency, "shared": concurrency > 1}, calls
        )

    yield run
    assert_ends(int((tmp_path / "pid").read_text()))


def assert_ends(pid):
    for _ in range(1200):
        try:
            # In a container, nothing may reap an orphan.
            if ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return
        except (FileNotFoundError, ProcessLookupError):
            return
        time.sleep(0.1)
    pytest.fail("the server outlived the run")


def test_tools_are_listed_and_called(server):
    sums = [["add", {"a": n, "b": 100}] for n in range(8)]
    tools, lines, *totals = server([], ["lines"], *sums)
    assert [tool["name"] for tool in tools] == ["add", "divide", "lines", "work", "meet", "crash"]
    assert tools[0]["description"] == "Adds two numbers."
    assert tools[0]["schema"]["required"] == ["a", "b"]
    assert lines == "un\ndeux é"
    assert totals == [str(100 + n) for n in range(8)]


def test_a_bad_call_is_a_reply(server):
    *replies, total = server(
        ["subtract", {}],
        [None, None],
        ["add", {"a": "one", "b": 2}],
        ["add", None],
        ["add", [1, 2]],
        ["divide", {"a": 1, "b": 0}],
        ["add", {"a": 1, "b": 2}],
    )
    assert all(reply.startswith("error: ") for reply in replies), replies
    assert "subtract" in replies[0]
    assert total == "3"


def test_a_crash_ends_the_run_with_the_servers_own_words(server):
    with pytest.raises(RunFailedError, match=r"(?s)^1: .*function `f`.*out of cheese"):
        server(["work", {"seconds": 0}], ["crash"], ["lines"])


def test_a_server_that_hangs_ends_the_run(server):
    with pytest.raises(RunFailedError, match=r"(?s)^1: .*gave no answer in 20s"):
        server(["work", {"seconds": 900}], timeout=20)


def test_timeout_is_for_one_call_and_not_for_its_wait_behind_others(server):
    calls = [["work", {"seconds": 0.5, "label": n}] for n in range(44)]
    assert server(*calls, timeout=20) == ["done"] * 44


def test_calls_overlap_and_one_that_never_ends_is_a_reply(server):
    calls = [["meet", {"label": n, "count": count}] for n, count in enumerate([3, 3, 9])]
    assert server(*calls, timeout=20, concurrency=3) == ["met", "met", "error: no answer in 20s"]


def test_a_program_that_is_no_server_is_refused(tmp_path):
    function = {"mcp": [sys.executable, "-c", "import absent"]}
    with pytest.raises(RunFailedError, match=r"(?s)did not start as an MCP server.*'absent'"):
        call(tmp_path, function, [[]])
