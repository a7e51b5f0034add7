"""Published chat templates, base models and adapters mean what they do in transformers and PEFT."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import trl
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoTokenizer

from oracle import assert_agrees, assert_differs, load_model
from setting import SMALL

REFERENCE = Path(__file__).parent.parent / "backbone/tests/reference"
TEMPLATES = Path(trl.__file__).parent / "chat_templates"
QUICK = {"train.tasks_per_step": 1}


def assert_same_prompt(folder, turn, **values):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer.apply_chat_template(turn["messages"], add_generation_prompt=True, **values)
    assert encoded["input_ids"] == turn["prompt_ids"]


def tiny(family, folder, **config):
    """A copy of a tiny model, with room for the prompts of real templates."""
    shutil.copytree(REFERENCE / family, folder)
    path = folder / "config.json"
    config["max_position_embeddings"] = 4096
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


@pytest.mark.parametrize(
    ("family", "template"),
    [("qwen3", "qwen3"), ("qwen2", "qwen2_5"), ("llama3", "llama3_1"), ("mistral", "mistral")],
)
def test_a_published_template_reads_reasoning_in_the_history(coevo, tmp_path, family, template):
    folder = tiny(family, tmp_path / "model")
    shutil.copy(TEMPLATES / f"{template}.jinja", folder / "chat_template.jinja")
    history = [
        {"role": "user", "content": "Use <think> or <tool_call>."},
        {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."},
    ]
    settings = {"models.smol.source": folder, "turns.plain.messages": f"({json.dumps(history)})"}
    turns = [
        turn for turn in coevo("chat", QUICK | settings).turns_at(1) if turn["role"] == "plain"
    ]
    assert len(turns[0]["messages"]) == 3
    assert_same_prompt(folder, turns[0], enable_thinking=False)


@pytest.mark.parametrize("family", ["llama", "llama3", "qwen2", "qwen3", "mistral", "base"])
def test_an_exported_adapter_loads_with_its_tokenizer(coevo, tmp_path, family):
    folder = tiny("mistral" if family == "base" else family, tmp_path / "model")
    if family == "base":
        (folder / "chat_template.jinja").unlink()
        (folder / "tokenizer_config.json").unlink()
    run = coevo("chat", QUICK | {"models.smol.source": folder, "train.steps": 2})
    adapter = run.export("student", 1, tmp_path / "adapter")
    assert_same_prompt(adapter, run.turns_at(2)[0], enable_thinking=False)
    model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32)
    assert_agrees(model, run.turns_at(2), run.scenario["roles"])


@pytest.mark.parametrize(
    ("settings", "safe"),
    [
        ({"target_modules": ["q_proj", "lm_head", "embed_tokens"]}, True),
        ({"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "norm"]}, False),
    ],
)
def test_an_adapter_on_the_head_goes_in_trains_and_comes_out(coevo, base, tmp_path, settings, safe):
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=12, task_type="CAUSAL_LM", **settings)
    model = get_peft_model(load_model(SMALL), config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.005 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "first", safe_serialization=safe)

    run = coevo("chat", QUICK | {"policies.student.adapter": tmp_path / "first", "train.steps": 2})
    roles = run.scenario["roles"]
    assert_agrees(model, run.turns_at(1), roles)
    assert_differs(base, run.turns_at(1), roles)
    assert_differs(model, run.turns_at(2), roles)
    adapter = run.export("student", 1, tmp_path / "adapter")
    assert_same_prompt(adapter, run.turns_at(2)[0])
    trained = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32)
    assert_agrees(trained, run.turns_at(2), roles)
    merged = run.export("student", 1, tmp_path / "merged", merge=True)
    assert_agrees(load_model(merged), run.turns_at(2), roles)
