"""The model families, and how each is written as a Hugging Face folder."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import templates
import vocabularies

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
GEMMA = {"head_dim": 8, "query_pre_attn_scalar": 20, "sliding_window": 11, "rms_norm_eps": 1e-2}
LONGROPE = {"short_factor": [1.1, 1.3, 1.7], "long_factor": [1.5, 4.0, 9.0]}


@dataclass(frozen=True)
class Family:
    name: str
    config: dict[str, Any]
    tokenizer: Tokenizer
    template: str
    end_tokens: list[str]
    """The last one is the tokenizer's `eos_token`."""
    bos: str | None = None
    pad: str | None = None
    dtype: torch.dtype = torch.float32
    spare_rows: int = 0
    """Rows of the embedding beyond the tokenizer's last id."""
    transformers_4: dict[str, Any] | None = None
    """If set, `config.json` has version 4's keys and these, and `config-5.json` is the original."""
    targets: tuple[str, ...] = (*ATTENTION, "gate_proj", "up_proj", "down_proj")
    sharded: bool = False
    trained: bool = False
    """Whether the weights after three steps are recorded."""

    @property
    def end_ids(self) -> list[int]:
        return [self.tokenizer.get_vocab()[token] for token in self.end_tokens]


# Rotary bases are small so that every frequency turns noticeably within a few dozen tokens, and
# the norms' epsilons are large so that ignoring one shows.
FAMILIES = [
    Family(
        name="llama",
        config={
            "model_type": "llama",
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": False,
            "rms_norm_eps": 1e-2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        },
        tokenizer=vocabularies.llama(),
        template=templates.LLAMA,
        end_tokens=["<|im_end|>"],
        bos="<|im_start|>",
        pad="<|endoftext|>",
        trained=True,
    ),
    Family(
        name="llama3",
        config={
            "model_type": "llama",
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "rms_norm_eps": 1e-5,
            # Wavelengths 6, 30, 140 and 664: one is kept, one blended and two are stretched.
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 500.0,
                "factor": 4.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        tokenizer=vocabularies.llama3(),
        template=templates.LLAMA3,
        end_tokens=["<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"],
        bos="<|begin_of_text|>",
        dtype=torch.bfloat16,
        transformers_4={},
        sharded=True,
    ),
    Family(
        name="qwen2",
        config={
            "model_type": "qwen2",
            "tie_word_embeddings": True,
            "rms_norm_eps": 2e-3,
            "rope_parameters": {"rope_type": "default", "rope_theta": 200.0},
        },
        tokenizer=vocabularies.qwen("<tool_call>", "</tool_call>"),
        template=templates.QWEN2,
        end_tokens=["<|im_end|>"],
        pad="<|im_end|>",
        spare_rows=13,
        trained=True,
    ),
    Family(
        name="qwen3",
        config={
            "model_type": "qwen3",
            "head_dim": 16,
            "tie_word_embeddings": True,
            "rms_norm_eps": 2e-2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
        },
        tokenizer=vocabularies.qwen("<think>", "</think>"),
        template=templates.QWEN3,
        end_tokens=["<|endoftext|>", "<|im_end|>"],
        pad="<|endoftext|>",
    ),
    Family(
        name="mistral",
        config={
            "model_type": "mistral",
            "num_attention_heads": 3,
            "num_key_value_heads": 3,
            "sliding_window": 11,
            "tie_word_embeddings": False,
            "rms_norm_eps": 1e-5,
            "rope_parameters": {"rope_type": "default", "rope_theta": 300.0},
        },
        tokenizer=vocabularies.mistral(),
        template=templates.MISTRAL,
        end_tokens=["</s>"],
        bos="<s>",
        dtype=torch.float16,
    ),
    Family(
        name="gemma2",
        config=GEMMA
        | {
            "model_type": "gemma2",
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 5.0,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        },
        tokenizer=vocabularies.gemma(),
        template=templates.GEMMA2,
        end_tokens=["<end_of_turn>", "<eos>"],
        bos="<bos>",
        pad="<pad>",
        dtype=torch.bfloat16,
        transformers_4={},
    ),
    Family(
        name="gemma3",
        config=GEMMA
        | {
            "model_type": "gemma3_text",
            "num_hidden_layers": 3,
            "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 3.0, "rope_theta": 400.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            },
        },
        tokenizer=vocabularies.gemma(),
        template=templates.GEMMA3,
        end_tokens=["<end_of_turn>", "<eos>"],
        bos="<bos>",
        pad="<pad>",
        dtype=torch.bfloat16,
        transformers_4={"rope_local_base_freq": 50.0, "sliding_window_pattern": 3},
    ),
    Family(
        name="phi3",
        config={
            "model_type": "phi3",
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "sliding_window": 50,
            "rms_norm_eps": 1e-2,
            # One of the reference sequences starts beyond this, and the others end before it.
            "original_max_position_embeddings": 40,
            "rope_parameters": LONGROPE
            | {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.75},
        },
        tokenizer=vocabularies.phi3(),
        template=templates.PHI3,
        end_tokens=["<|end|>", "<|endoftext|>"],
        bos="<s>",
        dtype=torch.bfloat16,
        transformers_4={
            "partial_rotary_factor": 0.75,
            "rope_scaling": LONGROPE | {"type": "longrope"},
        },
        targets=("qkv_proj", "o_proj", "gate_up_proj", "down_proj"),
    ),
    Family(
        name="granite",
        config={
            "model_type": "granite",
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.25,
            "residual_multiplier": 0.6,
            "logits_scaling": 1.5,
            "tie_word_embeddings": True,
            "attention_dropout": 0.1,
            "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0},
        },
        tokenizer=vocabularies.plain_bytes(
            "<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>"
        ),
        template=templates.GRANITE,
        end_tokens=["<|end_of_text|>"],
        dtype=torch.bfloat16,
    ),
    Family(
        name="olmo2",
        config={
            "model_type": "olmo2",
            "rms_norm_eps": 1e-2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        },
        tokenizer=vocabularies.plain_bytes("<|endoftext|>", "<|pad|>"),
        template=templates.OLMO2,
        end_tokens=["<|endoftext|>"],
        bos="<|endoftext|>",
        pad="<|pad|>",
        dtype=torch.bfloat16,
    ),
    Family(
        name="qwen3-moe",
        config={
            "model_type": "qwen3_moe",
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 12,
            "norm_topk_prob": True,
            "head_dim": 16,
            "tie_word_embeddings": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1000.0,
                "factor": 4.0,
                "beta_fast": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        tokenizer=vocabularies.qwen("<think>", "</think>"),
        template=templates.QWEN2,
        end_tokens=["<|im_end|>"],
        dtype=torch.bfloat16,
        targets=ATTENTION,
    ),
]


def write_model(family: Family, folder: Path) -> None:
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=family.tokenizer,
        chat_template=family.template,
        bos_token=family.bos,
        eos_token=family.end_tokens[-1],
        pad_token=family.pad,
    )
    tokenizer.save_pretrained(folder, save_jinja_files=family.transformers_4 is None)
    family.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    config = AutoConfig.for_model(
        **(SIZES | family.config),
        vocab_size=len(tokenizer) + family.spare_rows,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
        else:
            torch.nn.init.normal_(parameter, std=0.3 if "proj.weight" not in name else 0.2)
    if len(family.end_ids) > 1:
        model.generation_config.eos_token_id = family.end_ids
        model.generation_config._from_model_config = False
    model.to(family.dtype)
    model.save_pretrained(folder, max_shard_size="20KB" if family.sharded else "1GB")
    if family.transformers_4 is not None:
        rewrite_as_transformers_4(folder, family.transformers_4)


def rewrite_as_transformers_4(folder: Path, own_keys: dict[str, Any]) -> None:
    def edit(name: str, changes: dict[str, Any], without: list[str]) -> None:
        fields = json.loads((folder / name).read_text()) | changes
        kept = {key: value for key, value in fields.items() if key not in without}
        (folder / name).write_text(json.dumps(kept, indent=2, sort_keys=True) + "\n")

    shutil.copy(folder / "config.json", folder / "config-5.json")
    config = json.loads((folder / "config.json").read_text())
    scaling = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    changes = {
        "rope_theta": scaling.pop("rope_theta"),
        "rope_scaling": scaling,
        "torch_dtype": config["dtype"],
        "transformers_version": "4.45.0",
    }
    dropped = ["rope_parameters", "dtype", "layer_types", "_sliding_window_pattern"]
    if config["model_type"] == "llama":
        dropped += ["head_dim", "pad_token_id"]
    edit("config.json", changes | own_keys, dropped)
    edit("tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"}, ["backend"])
