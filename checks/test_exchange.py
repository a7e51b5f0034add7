"""Weights mean the same when they pass between coevo and transformers or PEFT."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

from oracle import assert_agrees, assert_differs, load_adapter, load_model
from setting import SMALL


def played_by(run, version):
    turns = run.turns_at(version + 1)
    assert {turn["version"] for turn in turns} == {version}
    return turns


def assert_stands_alone(folder, turns, roles):
    assert_agrees(load_model(folder), turns, roles)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer.apply_chat_template(turns[0]["messages"], add_generation_prompt=True)
    assert encoded["input_ids"] == turns[0]["prompt_ids"]


def test_an_exported_adapter_loads_in_peft(chat, base, tmp_path):
    turns, roles = played_by(chat, 2), chat.scenario["roles"]
    adapter = chat.export("student", 2, tmp_path / "adapter")
    assert_agrees(load_adapter(SMALL, adapter), turns, roles)
    assert_differs(base, turns, roles)


def test_a_merged_export_loads_in_transformers(chat, tmp_path):
    folder = chat.export("student", 2, tmp_path / "merged", merge=True)
    # With this file transformers would load the base and an adapter, merged or not.
    assert not (folder / "adapter_config.json").exists()
    assert_stands_alone(folder, played_by(chat, 2), chat.scenario["roles"])


def test_a_full_policy_loads_in_transformers(coevo, base, tmp_path):
    policy = {"model": "smol", "train": "full", "lr": 3e-4}
    run = coevo("chat", {"policies.student": policy, "train.steps": 2, "train.tasks_per_step": 1})
    turns, roles = played_by(run, 1), run.scenario["roles"]
    assert_stands_alone(run.export("student", 1, tmp_path / "full"), turns, roles)
    assert_differs(base, turns, roles)


def test_a_policy_starts_from_an_adapter_that_peft_saved(coevo, base, tmp_path):
    torch.manual_seed(0)
    # Neither the rank nor the scale is coevo's default.
    config = LoraConfig(r=4, lora_alpha=12, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(load_model(SMALL), config)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.03)
    model.save_pretrained(tmp_path, save_embedding_layers=False)

    run = coevo("chat", {"policies.student.adapter": tmp_path, "train.tasks_per_step": 1})
    turns, roles = played_by(run, 0), run.scenario["roles"]
    assert_agrees(model, turns, roles)
    assert_differs(base, turns, roles)
