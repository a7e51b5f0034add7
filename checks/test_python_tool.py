"""The Python tool, in real bubblewrap. Where that cannot make namespaces, these fail."""

import ast
import json
import socket
import sys

import pytest

import binary
from calling import RunFailedError, call


@pytest.fixture
def python(tmp_path):
    """The replies to some programs."""

    def run(*programs, environment=None, **settings):
        function = {"tool": "python", "interpreter": sys.executable, "timeout": 60, **settings}
        return call(tmp_path, function, [[code] for code in programs], environment)

    return run


@pytest.mark.parametrize("isolate", [True, False])
def test_the_reply_is_what_was_printed_or_the_error(python, isolate):
    empty = "error: the code must be from 1 to 100000 bytes of text"
    cases = {
        "print(6 * 7)\nprint('é')": "42\né",
        "6 * 7": "",
        "import fractions, json, math, re, statistics\nprint(math.comb(9, 3))": "84",
        "if __name__ == '__main__': print('main')": "main",
        "import sys; print('note', file=sys.stderr); print(1); sys.exit(0)": "1",
        "open('f', 'w').write('kept'); print(open('f').read())": "kept",
        "import threading; threading.Thread(target=print, args=[1]).start()": "1",
        "print(1); 1 / 0": "error: ZeroDivisionError: division by zero",
        "print(": "error: SyntaxError: '(' was never closed",
        "import pytest": "error: ModuleNotFoundError: No module named 'pytest'",
        "raise SystemExit(3)": "error: it failed",
        "\0": empty,
        "#" * 100_001: empty,
        None: empty,
    }
    assert python(*cases, isolate=isolate) == list(cases.values())


@pytest.mark.parametrize("isolate", [True, False])
def test_standard_input_is_empty(python, isolate):
    replies = python("import sys; print(repr(sys.stdin.read()))", "input()", isolate=isolate)
    assert replies == ["''", "error: EOFError: EOF when reading a line"]


STATEFUL = """
functions.f = {{ tool = "python", state = true, interpreter = {interpreter}, timeout = 3 }}
roles.coder.script = "{{{{ f(code) }}}}"
train = {{ steps = 1, tasks_per_step = 2 }}
tasks.draw.codes = [{codes}]

[[turns]]
let.start = "f('x = 1; open(\\"f\\", \\"w\\").write(\\"kept\\")')"

[[turns]]
samples = 2

[[turns]]
id = "code"
each = "task.codes"
turns = [{{ role = "coder" }}]
"""


def test_each_sample_keeps_its_variables_and_files_inside_the_same_limits(tmp_path):
    lost = ", so its variables and files are lost"
    cases = {
        "x += 1; print(x, open('f').read())": "2 kept",
        "x += 1; 1 / 0": "error: ZeroDivisionError: division by zero",
        "print(x, end=''); exit()": "3",
        "class A: pass\nimport pickle; print(len(pickle.dumps(A())) > 0)": "True",
        "from unittest import *\nclass T(TestCase):\n def test(s): s.fail()\nmain()": "error",
        "input()": "error: EOFError: EOF when reading a line",
        "import os; os.fork()": "error: OSError: [Errno 38] Function not implemented",
        "bytearray(1 << 30)": "error: MemoryError",
        f"open({str(tmp_path / 's.toml')!r})": "error: FileNotFoundError",
        "print('a' * 2001)": f"error: it printed over 2000 bytes{lost}",
        "x": "error: NameError: name 'x' is not defined",
        "while True: pass": f"error: it took over 3s{lost}",
        "import os; os._exit(1)": f"error: it failed{lost}",
        "print(4)": "4",
    }
    settings = {"interpreter": json.dumps(sys.executable), "codes": json.dumps(list(cases))}
    (tmp_path / "s.toml").write_text(STATEFUL.format(**settings))
    turns = binary.run(tmp_path / "s.toml", tmp_path / "run", "cpu").turns
    for turn, expected in zip(turns, 4 * list(cases.values()), strict=True):
        assert turn["text"].startswith(expected)


def test_code_may_end_with_exit(python):
    assert python("print(1); exit()", "print(2); quit()") == ["1", "2"]


def test_the_order_of_a_set_repeats(python):
    first, second = python("print(set('abcdefghij'))", "print(set('abcdefghij')) ")
    assert first == second


@pytest.mark.parametrize("isolate", [True, False])
def test_time_memory_and_output_are_capped(python, isolate):
    slow = python("while True: pass", "import time; time.sleep(900)", timeout=0.5, isolate=isolate)
    assert slow == ["error: it took over 500ms"] * 2
    cases = {
        "print(len(bytes(16 << 20)))": "16777216",
        "print(len(bytes(256 << 20)))": "error: MemoryError",
        "print('x' * 49)": "x" * 49,
        "while True: print('x')": "error: it printed over 50 bytes",
        "raise OSError('x' * 99)": "error: OSError: " + "x" * 41,
    }
    assert python(*cases, memory=128, output=50, isolate=isolate) == list(cases.values())


def test_scratch_space_is_capped_and_new_for_each_call(python):
    fill = "for name in 'abc':\n  with open(name, 'wb') as file: file.write(bytes(8 << 20))"
    look = "import os; print(os.listdir()); open('left', 'w')"
    full, *listings = python(fill, look, look + " ", processes=1)
    assert "No space left" in full
    assert listings == ["[]", "[]"]


def test_code_cannot_start_a_process(python):
    forked, spawned = python(
        "import os; os.fork()", "import subprocess, sys; subprocess.run([sys.executable, '-V'])"
    )
    assert forked.startswith("error: OSError")
    assert spawned.startswith("error: OSError")


def test_the_users_files_are_out_of_reach_unless_they_opt_out(python, tmp_path):
    private, made = tmp_path / "private.txt", tmp_path / "made.txt"
    private.write_text("mine")
    programs = [f"print(open({str(private)!r}).read())", f"open({str(made)!r}, 'w')"]
    assert all(reply.startswith("error: FileNotFoundError") for reply in python(*programs))
    assert not made.exists()
    assert python(*programs, isolate=False) == ["mine", ""]
    assert made.exists()


def test_only_the_scratch_folder_is_writable(python):
    code = "import os; print([os.access(p, os.W_OK) for p in ['.', '/', '/dev', os.__file__]])"
    assert python(code) == ["[True, False, False, False]"]


def test_the_network_is_out_of_reach_unless_the_user_opts_out(python):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        code = f"import socket; socket.socket().connect({listener.getsockname()}); print('in')"
        assert python(code)[0].startswith("error: ConnectionRefusedError")
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert python(code, isolate=False) == ["in"]
        listener.accept()[0].close()


@pytest.mark.parametrize(("isolate", "kept"), [(True, "PWD"), (False, "PATH")])
def test_code_gets_none_of_the_users_environment(python, isolate, kept):
    code = "import os; print(list(os.environ))"
    [names] = python(code, isolate=isolate, environment={"JUDGE_KEY": "made-up"})
    assert set(ast.literal_eval(names)) <= {"PYTHONHASHSEED", "LC_CTYPE", kept}


@pytest.mark.parametrize("cause", ["bwrap: not found", "No permissions to create"])
def test_without_isolation_the_tool_is_refused_with_an_explanation(python, tmp_path, cause):
    if "bwrap" not in cause:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {cause}' >&2; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
    ran, environment = tmp_path / "ran", {"PATH": str(tmp_path)}
    code = f"open({str(ran)!r}, 'w'); print(1)"
    explanation = f"(?s)^2: .*cannot be isolated.*{cause}.*bubblewrap.*isolate = false"
    with pytest.raises(RunFailedError, match=explanation):
        python(code, environment=environment)
    assert not ran.exists()
    assert python(code, environment=environment, isolate=False) == ["1"]


def test_an_interpreters_path_is_relative_to_the_scenario(python, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(sys.executable)
    assert python("print(1)", interpreter="bin/python") == ["1"]
