"""The arithmetic that a LoRA step cannot avoid."""

from binary import Record

# Sampling's forward pass, the update's, and a backward pass for inputs only: the base is frozen.
PASSES = 3


def step_flop(config: Record, rank: int, turns: list[Record]) -> int:
    """Counts matrix products over the step's prefix tree, so a shared token counts once."""
    inputs: set[tuple[int, ...]] = set()
    predicting: set[tuple[int, ...]] = set()
    for turn in turns:
        # The last token of a reply is predicted, but never read.
        ids = tuple(turn["prompt_ids"] + turn["token_ids"][:-1])
        prefixes = [ids[: end + 1] for end in range(len(ids))]
        inputs.update(prefixes)
        predicting.update(prefixes[len(turn["prompt_ids"]) - 1 :])

    hidden: int = config["hidden_size"]
    head = config.get("head_dim") or hidden // config["num_attention_heads"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    widths = [queries, keys, keys, queries] + 3 * [config["intermediate_size"]]
    linear = len(inputs) * sum(hidden * width + rank * (hidden + width) for width in widths)
    attention = 2 * queries * sum(map(len, inputs))
    logits = len(predicting) * hidden * config["vocab_size"]
    multiply_adds: int = config["num_hidden_layers"] * (linear + attention) + logits
    return PASSES * 2 * multiply_adds
