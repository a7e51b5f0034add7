"""Tools and their calls under the families' published chat templates, which TRL ships."""

import json
from importlib.resources import files

import pytest
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import binary

CALC = {
    "name": "calc",
    "description": "Evaluates an arithmetic expression.",
    "parameters": {
        "type": "object",
        "properties": {"expression": {"type": "string"}},
        "required": ["expression"],
    },
}
CALL = {"name": "calc", "arguments": {"expression": "6*7"}}
MESSAGES = [
    {"role": "user", "content": "What is six times seven?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call00000", "type": "function", "function": CALL}],
    },
    {"role": "tool", "content": "42", "tool_call_id": "call00000"},
]
SCENARIO = """
models.tiny.source = "."
policies.main = { model = "tiny", train = "frozen" }
roles.solver = { policy = "main", max_tokens = 1 }
functions.calc.tool = "calculator"
tasks.file = "task.jsonl"
train = { steps = 1, tasks_per_step = 1 }
log.tokens = true
turns = [{ role = "solver", messages = "task.messages", tools = ["calc"], calls = 1 }]
"""


def coevos_prompt(template, folder, messages):
    tokenizer = AutoTokenizer.from_pretrained(binary.ROOT / "backbone/tests/reference/llama3")
    tokenizer.chat_template = (files("trl") / f"chat_templates/{template}.jinja").read_text()
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, max_position_embeddings=8192, **sizes
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    (folder / "task.jsonl").write_text(json.dumps({"messages": messages}))
    (folder / "scenario.toml").write_text(SCENARIO)
    (turn,) = binary.run(folder / "scenario.toml", folder / "run", "cpu").turns
    return tokenizer, turn["calls"][0]["prompt_ids"]


@pytest.mark.parametrize(
    "template", ["llama3_1", "qwen2_5", "qwen3", "qwen3_coder", "mistral_medium_3_5"]
)
def test_the_prompt_is_that_of_transformers(template, tmp_path):
    tokenizer, ids = coevos_prompt(template, tmp_path, MESSAGES)
    expected = tokenizer.apply_chat_template(
        MESSAGES,
        tools=[{"type": "function", "function": CALC}],
        add_generation_prompt=True,
        enable_thinking=False,
        return_dict=False,
    )
    assert tokenizer.decode(ids) == tokenizer.decode(expected)
    assert ids == expected
    assert "arithmetic" in tokenizer.decode(ids)


def test_phi_is_given_its_tools_in_the_system_message(tmp_path):
    tokenizer, ids = coevos_prompt("phi4_mini", tmp_path, MESSAGES[:1])
    system = {"role": "system", "content": "", "tools": json.dumps([CALC])}
    assert ids == tokenizer.apply_chat_template(
        [system, MESSAGES[0]], add_generation_prompt=True, return_dict=False
    )
