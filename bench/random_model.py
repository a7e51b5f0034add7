"""Makes a model of a real one's shape with random weights, for a machine that can download nothing.

python bench/random_model.py 135M|1.7B FOLDER
"""

import json
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parent.parent
VOCABULARY = 49152
# Those of SmolLM2: layers, hidden and intermediate size, heads, and key and value heads.
SHAPES = {"135M": (30, 576, 1536, 9, 3), "1.7B": (24, 2048, 8192, 32, 32)}
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tokenizer() -> Tokenizer:
    """Learns the words of the project's prompts, so that they are about as long as usual."""
    learned = Tokenizer(models.BPE())
    learned.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    learned.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [ROOT / "bench/speed-prompts.jsonl", *sorted(ROOT.glob("scenarios/secret-keeper/*.*"))]
    learned.train([str(path) for path in texts], trainer)
    described = json.loads(learned.to_str())
    vocabulary = described["model"]["vocab"]
    # Every id must decode. "Ġ" stands for a space.
    vocabulary |= {f"Ġw{index}": index for index in range(len(vocabulary), VOCABULARY)}
    return Tokenizer.from_str(json.dumps(described))


def write(shape: str, folder: Path) -> None:
    layers, hidden, intermediate, heads, kv_heads = SHAPES[shape]
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        num_hidden_layers=layers,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        bos_token_id=1,
        eos_token_id=2,
        pad_token_id=2,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    end = SPECIAL_TOKENS[2]
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer(), eos_token=end, pad_token=end, chat_template=TEMPLATE
    ).save_pretrained(folder)


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
