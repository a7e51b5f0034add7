"""The example agents, unchanged, on their real frameworks."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

import binary
import oracle
from setting import DEVICE, SMALL, TOLERANCE

SCENARIO = binary.ROOT / "examples/agents/people.toml"


def play(agent, out, settings):
    settings = {
        "turns.solver.agent.command": [sys.executable, agent],
        "turns.solver.samples": 2,
        "train": {"steps": 1, "tasks_per_step": 1},
        "evals": {},
    } | settings
    return binary.run(SCENARIO, out, DEVICE, settings)


@pytest.mark.parametrize(("agent", "calls"), [("on_langgraph.py", 2), ("on_agents_sdk.py", 1)])
def test_the_gradient_is_that_of_the_sampled_tokens_alone(agent, calls, tmp_path):
    settings = {"log.tokens": True, "turns.solver.reward": "this.logprob"}
    run = play(agent, tmp_path / "run", settings)
    model = oracle.load_adapter(SMALL, run.export("main", 0, tmp_path / "adapter"))
    terms = []
    for turn in run.turns:
        # The SDK crashes on a reply that reaches `max_tokens`, which is trained all the same.
        assert turn["text"] == turn["transcript"][-1]["content"].strip() or "error" in turn
        assert len(turn["calls"]) == calls
        assert abs(turn["advantage"]) == pytest.approx(0.707, abs=1e-3)
        for call in turn["calls"]:
            terms.append(turn["advantage"] * oracle.logprobs(model, call, {"temperature": 0.8}))
    (-torch.cat(terms).mean()).backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    expected = torch.cat(gradients).norm().item()
    assert run.metrics[0]["main/grad_norm"] == pytest.approx(expected, rel=TOLERANCE.gradient_norm)


class Searcher(BaseHTTPRequestHandler):
    """A model that searches for Anna, and then repeats what it found."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        last, name = request["messages"][-1], request["tools"][0]["function"]["name"]
        call = {"id": "a", "function": {"name": name, "arguments": '{"query": "Anna"}'}}
        message = {"content": last["content"]} if last["role"] == "tool" else {"tool_calls": [call]}
        body = json.dumps({"choices": [{"message": message}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_the_sdk_runs_the_tool_that_the_model_calls(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1", prepend=",")
    with ThreadingHTTPServer(("127.0.0.1", 0), Searcher) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "models.smol": {"source": "a", "endpoint": f"http://127.0.0.1:{server.server_port}"},
            "policies.main": {"model": "smol", "train": "frozen"},
            "turns.solver.let.used": "this.tool_calls",
        }
        turn = play("on_agents_sdk.py", tmp_path / "run", settings).turns[0]
        server.shutdown()
    assert turn["text"].startswith("Anna was born in Delhi")
    used = {"name": "search", "arguments": {"query": "Anna"}, "result": turn["text"]}
    assert turn["values"]["used"] == [used]
    roles = [message["role"] for message in turn["transcript"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant"]
