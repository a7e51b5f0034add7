"""Real classifiers and embeddings, against transformers and sentence-transformers."""

import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from calling import call
from setting import SMALL

TEXTS = [
    "The film was fine, I suppose.",
    "",
    "  Café naïve — 你好!  ",
    "It was neither good nor bad. " * 100,
]
QUESTION = "How was the film?"


@torch.no_grad()
def logits(model, *texts):
    inputs = AutoTokenizer.from_pretrained(model)(*texts, truncation=True, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(model)(**inputs).logits[0]


def test_a_classifier_gives_each_labels_probability(tmp_path):
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    found = call(tmp_path, {"classifier": model, "truncate": True}, [[text] for text in TEXTS])
    for text, scores in zip(TEXTS, found, strict=True):
        negative, positive = logits(model, text).tolist()
        odds = torch.tensor(scores["POSITIVE"] / scores["NEGATIVE"])
        assert odds.log().item() == pytest.approx(positive - negative, abs=1e-4)
        assert sum(scores.values()) == pytest.approx(1)


def test_a_cross_encoder_scores_a_pair(tmp_path):
    model = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [[QUESTION, text] for text in TEXTS if text]
    found = call(tmp_path, {"classifier": model, "truncate": True}, pairs)
    assert found == pytest.approx([logits(model, *pair).item() for pair in pairs], abs=1e-4)


@torch.no_grad()
def test_a_decoder_with_a_score_head_reads_a_chat(tmp_path):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        SMALL, num_labels=1, dtype=torch.float32
    )
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    model.save_pretrained(tmp_path / "reward")
    tokenizer.save_pretrained(tmp_path / "reward")
    chats = [
        [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": text}]
        for text in TEXTS[:3]
    ]
    ids = [tokenizer.apply_chat_template(chat, return_dict=False) for chat in chats]
    expected = [model(torch.tensor([each])).logits.item() for each in ids]
    calls = [[QUESTION, text] for text in TEXTS[:3]] + [[chat] for chat in chats]
    found = call(tmp_path, {"classifier": "reward"}, calls)
    assert found == pytest.approx(2 * expected, abs=1e-4)


def test_embeddings_are_those_of_sentence_transformers(tmp_path):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    expected = SentenceTransformer(model, device="cpu").encode(TEXTS, convert_to_tensor=True)
    *found, cosine = call(tmp_path, {"embedding": model}, [[text] for text in TEXTS] + [TEXTS[::3]])
    assert (torch.tensor(found) - expected).abs().max() < 1e-4
    assert cosine == pytest.approx((expected[0] @ expected[3]).item(), abs=1e-4)
