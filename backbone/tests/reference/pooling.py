"""Writes tiny classifiers with random weights, and the logits that transformers gives with them.

    python backbone/tests/reference/pooling.py

Each folder in `pooling/` is a Hugging Face model, and also holds `cases.json`. A case has `texts`,
which are one text or a pair, and their `logits`. An encoder's also has its `mean` hidden state.
"""

import json
import shutil
import string
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertTokenizer,
)

HERE = Path(__file__).resolve().parent
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", ".", *string.ascii_lowercase]
WORDS += [f"##{letter}" for letter in string.ascii_lowercase]
TEXTS = [["The cat."], ["a"], ["Thé cats sat on the mat, and purred."], ["the cat", "a dog."]]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
ENCODERS: dict[str, dict[str, object]] = {
    "bert": {"intermediate_size": 24},
    "roberta": {"intermediate_size": 24, "type_vocab_size": 1, "pad_token_id": 0},
    "distilbert": {"hidden_dim": 24},
    # The longest text reaches the distances that share a bucket.
    "deberta-v2": {
        "intermediate_size": 24,
        "pooler_hidden_size": 16,
        "relative_attention": True,
        "share_att_key": True,
        "position_biased_input": False,
        "position_buckets": 8,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": ["p2c", "c2p"],
    },
}


def write_model(config: Any, folder: Path) -> Any:
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(config, dtype=torch.float32).eval()
    # The default leaves biases at 0 and norms at 1, which would hide a mistake in reading them.
    for name, parameter in model.named_parameters():
        is_scale = "norm" in name.lower() and name.endswith("weight")
        torch.nn.init.normal_(parameter, mean=float(is_scale), std=0.3)
    model.save_pretrained(folder)
    return model


def write_encoder(model_type: str, folder: Path) -> list[dict[str, object]]:
    settings = SIZES | ENCODERS[model_type] | {"vocab_size": len(WORDS), "num_labels": 3}
    config = AutoConfig.for_model(model_type, max_position_embeddings=40, **settings)
    model = write_model(config, folder)
    tokenizer = BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
    if model_type == "distilbert":
        (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    else:
        tokenizer.save_pretrained(folder)
    cases: list[dict[str, object]] = []
    for texts in TEXTS:
        inputs = tokenizer(*texts, return_tensors="pt", return_token_type_ids=model_type == "bert")
        output = model(**inputs, output_hidden_states=True)
        mean = output.hidden_states[-1][0].mean(0).tolist()
        cases.append({"texts": texts, "logits": output.logits[0].tolist(), "mean": mean})
    return cases


def write_decoder(family: str, folder: Path) -> list[dict[str, object]]:
    tokenizer = AutoTokenizer.from_pretrained(HERE / family)
    # The token that ends a turn is also the padding, as in many reward models.
    config = AutoConfig.from_pretrained(
        HERE / family, num_labels=1, num_hidden_layers=1, pad_token_id=tokenizer.eos_token_id
    )
    model = write_model(config, folder)
    tokenizer.save_pretrained(folder)
    cases: list[dict[str, object]] = []
    for texts in TEXTS:
        ids = tokenizer(texts[0]).input_ids
        if len(texts) == 2:
            roles = zip(["user", "assistant"], texts, strict=True)
            chat = [{"role": role, "content": text} for role, text in roles]
            ids = tokenizer.apply_chat_template(chat, return_dict=False)
        cases.append({"texts": texts, "logits": model(torch.tensor([ids])).logits[0].tolist()})
    return cases


@torch.no_grad()
def main() -> None:
    shutil.rmtree(HERE / "pooling", ignore_errors=True)
    for name in [*ENCODERS, "llama3"]:
        folder = HERE / "pooling" / name
        cases = write_encoder(name, folder) if name in ENCODERS else write_decoder(name, folder)
        (folder / "cases.json").write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
