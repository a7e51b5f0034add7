"""What coevo logs about a reply is what transformers computes for it."""

import pytest
from transformers import AutoTokenizer

from oracle import assert_agrees, assert_differs, end_tokens, load_model
from setting import LARGER, SMALL


def first_turns(run, role):
    return [turn for turn in run.turns_at(1) if turn["role"] == role]


def test_prompt_ids_are_the_chat_templates(chat):
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    assert {turn["messages"][0]["role"] for turn in chat.turns} == {"system", "user"}
    for turn in chat.turns:
        expected = tokenizer.apply_chat_template(turn["messages"], add_generation_prompt=True)
        assert turn["prompt_ids"] == expected["input_ids"]


@pytest.mark.parametrize(
    ("role", "settings", "wrong"),
    [
        ("plain", {"temperature": 1.0}, {"temperature": 0.5}),
        ("cool", {"temperature": 0.7}, {"temperature": 1.4}),
        ("patient", {"temperature": 0.7, "min_tokens": 12}, {"temperature": 0.7}),
    ],
)
def test_logprobs_follow_the_roles_settings(chat, base, role, settings, wrong):
    turns = first_turns(chat, role)
    assert_agrees(base, turns, {role: settings})
    assert_differs(base, turns, {role: wrong})


def test_a_reply_that_ends_keeps_its_end_token(chat, base):
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    (end,) = end_tokens(base)
    assert any(turn["token_ids"][-1] == end for turn in chat.turns)
    for turn in chat.turns:
        role, tokens = chat.scenario["roles"][turn["role"]], turn["token_ids"]
        assert len(turn["logprobs"]) == len(tokens) <= role["max_tokens"]
        assert tokens[-1] == end or len(tokens) == role["max_tokens"]
        assert end not in tokens[:-1]
        assert end not in tokens[: role.get("min_tokens", 0)]
        assert tokenizer.eos_token not in turn["text"]


def test_a_larger_model_takes_a_step_and_agrees(coevo):
    run = coevo("chat", {"models.smol.source": LARGER, "train.tasks_per_step": 1})
    assert run.metrics[0]["student/grad_norm"] > 0
    assert_agrees(load_model(LARGER), run.turns, run.scenario["roles"])
