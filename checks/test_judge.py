"""A judge behind a real llama.cpp server, which the check starts on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time

import pytest
from huggingface_hub import snapshot_download

import binary
from setting import SCENARIOS, SMALL

KEY = "made-up-key-4f9a"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH: install conda-forge's llama.cpp"
    folder = tmp_path_factory.mktemp("llama")
    model = snapshot_download(
        SMALL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"]
    )
    gguf, log, port = folder / "model.gguf", folder / "log", free_port()
    subprocess.run([sys.executable, binary.ROOT / "bench/write_gguf.py", model, gguf], check=True)
    command = [program, "--model", gguf, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--api-key", KEY, "--chat-template", "chatml", "--ctx-size", "512"]
    command += ["--parallel", "2", "--threads", "1"]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        # Its own log says that the port is its own.
        deadline = time.monotonic() + 300
        while "server is listening on" not in log.read_text(errors="replace"):
            assert server.poll() is None, log.read_text(errors="replace")
            assert time.monotonic() < deadline, log.read_text(errors="replace")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()
        gguf.unlink()


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def test_a_served_judge_rewards_a_local_role(coevo, endpoint):
    run = coevo("judge", {"models.served.endpoint": endpoint})
    writers = {turn["node"]: turn for turn in run.turns if turn["role"] == "writer"}
    verdicts = {"France": ("Paris", 1), "Italy": ("Rome", 0), "Japan": ("Tokyo", None)}
    assert {turn["text"] for turn in writers.values()} == set(verdicts)
    judged = [turn for turn in run.turns if turn["role"] == "judge"]
    assert len(judged) == len(writers)
    for turn in judged:
        writer = writers[turn["parent"]]
        city, reward = verdicts[writer["text"]]
        assert city in turn["text"]
        assert writer["reward"] == reward
        assert (writer["advantage"] is None) == (reward is None)
    [figures] = run.metrics
    unread = sum(turn["text"] == "Japan" for turn in writers.values())
    assert figures["judge/unread"] == figures["writer/unscored"] == unread
    assert figures["writer/grad_norm"] > 0


@pytest.mark.parametrize(
    ("key", "words", "cause"), [("wrong-key-77c1", 1, "401.*API Key"), (KEY, 600, "400.*context")]
)
def test_the_servers_refusal_ends_the_run_with_its_cause(endpoint, tmp_path, key, words, cause):
    command = [binary.BINARY, "run", SCENARIOS / "judge.toml", "--out", tmp_path, "--device", "cpu"]
    command += ["--set", f"models.served.endpoint={endpoint}", "--set", "turns.writer.samples=1"]
    command += ["--set", f"turns.judge.prompt={'word ' * words}"]
    ended = subprocess.run(
        command, env={**os.environ, "JUDGE_KEY": key}, capture_output=True, text=True, timeout=600
    )
    assert ended.returncode == 1
    assert re.search(cause, ended.stderr), ended.stderr
    assert key not in ended.stdout + ended.stderr
