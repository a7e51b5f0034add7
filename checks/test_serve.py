"""`coevo serve` through the real `openai` client, against transformers and PEFT."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
import torch
from transformers import AutoTokenizer

import binary
import oracle
from setting import DEVICE, SMALL, TOLERANCE

QUESTION = [{"role": "user", "content": "Name three rivers."}]
CALC = {
    "name": "calc",
    "description": "Sums.",
    "parameters": {
        "type": "object",
        "properties": {"expression": {"type": "string"}},
        "required": ["expression"],
    },
}


@contextmanager
def serving(run):
    command = [binary.BINARY, "serve", run.folder, "--port", "0", "--device", DEVICE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            http = openai.DefaultHttpxClient(trust_env=False)
            yield openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(chat):
    with serving(chat) as client:
        yield client


@pytest.fixture(scope="module")
def taught(coevo):
    with serving(coevo("taught-call")) as client:
        yield client


def test_the_models_are_the_roles(client):
    assert [model.id for model in client.models.list()] == ["cool", "patient", "plain"]
    assert client.models.retrieve("cool").owned_by == "coevo"


@torch.no_grad()
def test_log_probabilities_are_those_of_the_trained_adapter(client, chat, base, tmp_path):
    reply = client.chat.completions.create(
        model="cool", messages=QUESTION, seed=1, logprobs=True, top_logprobs=3
    )
    entries = reply.choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == reply.choices[0].message.content
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    # The role's system prompt and temperature apply.
    messages = [{"role": "system", "content": "Be brief."}, *QUESTION]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    tokens = [token for entry in entries for token in tokenizer.encode(entry.token)]
    assert (reply.usage.prompt_tokens, len(tokens)) == (len(prompt), len(entries))

    def worst_error(model):
        turn = {"prompt_ids": prompt, "token_ids": tokens}
        expected = oracle.logits(model, turn, {"temperature": 0.7}).log_softmax(-1)
        expected = torch.cat([expected.gather(1, torch.tensor([tokens]).T), expected.topk(3)[0]], 1)
        found = [[each.logprob for each in [entry, *entry.top_logprobs]] for entry in entries]
        return (expected - torch.tensor(found)).abs().max()

    trained = oracle.load_adapter(SMALL, chat.export("student", 3, tmp_path / "adapter"))
    assert worst_error(trained) < TOLERANCE.worst_logprob < worst_error(base)


def test_a_stream_adds_up_to_the_whole_reply_and_a_stop_string_ends_it(client):
    request = {"model": "plain", "messages": QUESTION, "seed": 2, "max_completion_tokens": 30}
    whole = client.chat.completions.create(**request, n=2)
    texts, chunks = ["", ""], 0
    options = {"include_usage": True}
    for chunk in client.chat.completions.create(
        **request, n=2, stream=True, stream_options=options
    ):
        for choice in chunk.choices:
            texts[choice.index] += choice.delta.content or ""
            chunks += bool(choice.delta.content)
    assert texts == [choice.message.content for choice in whole.choices]
    assert chunks > 4
    assert chunk.usage == whole.usage

    stop = texts[0][10:25]
    stopped = client.chat.completions.create(**request, stop=stop, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stopped) == texts[0][:10]


def test_a_short_request_does_not_wait_for_a_long_one(client):
    def tokens(**settings):
        reply = client.chat.completions.create(model="plain", messages=QUESTION, **settings)
        return reply.usage.completion_tokens

    long = client.chat.completions.create(
        model="plain", messages=QUESTION, n=16, temperature=2, max_tokens=4000, stream=True
    )
    with long, ThreadPoolExecutor(8) as pool:
        next(long)
        assert list(pool.map(lambda _: tokens(max_tokens=1), range(8))) == 8 * [1]


def test_errors_are_the_clients_own(client):
    def create(**settings):
        client.chat.completions.create(**({"model": "plain", "messages": QUESTION} | settings))

    with pytest.raises(openai.NotFoundError, match="cool, patient, plain"):
        create(model="gpt")
    with pytest.raises(openai.BadRequestError) as error:
        create(max_tokens=9000, stream=True)
    assert error.value.code == "context_length_exceeded"
    with pytest.raises(openai.APIStatusError) as error:
        create(messages=[{"role": "user", "content": "a" * 30_000_000}])
    assert error.value.status_code == 413


def test_a_tool_call_goes_there_and_back(taught):
    messages = [{"role": "user", "content": "Go."}]
    request = {"model": "solver", "tools": [{"type": "function", "function": CALC}]}
    choice = taught.chat.completions.create(**request, messages=messages).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (call.function.name, call.function.arguments) == ("calc", '{"expression":"6*7"}')

    chunks = taught.chat.completions.create(**request, messages=messages, stream=True)
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert not any(delta.content for delta in deltas)
    assert deltas[-2].tool_calls[0].function.arguments == call.function.arguments
    named = {"type": "function", "function": {"name": "calc"}}
    forced = taught.chat.completions.create(**request, messages=messages, tool_choice=named)
    assert forced.choices[0].message.tool_calls[0].function == call.function

    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "42"}]
    answer = taught.chat.completions.create(**request, messages=messages)
    assert answer.choices[0].message.content == "Done."


def test_the_responses_api_does_the_same(taught):
    items = [{"role": "user", "content": "Go."}]
    request = {"model": "solver", "tools": [{"type": "function", **CALC}]}
    with taught.responses.stream(**request, input=items) as stream:
        (call,) = stream.get_final_response().output
    assert (call.name, call.arguments) == ("calc", '{"expression":"6*7"}')
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "42"}]
    assert taught.responses.create(**request, input=items).output_text == "Done."
    with taught.responses.stream(**request, input=items) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
    assert deltas == ["Done", "."]
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        taught.responses.create(**request, input="Go.", previous_response_id="resp_1")
