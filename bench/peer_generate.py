"""Samples a workload with transformers' `generate`, and prints each step's seconds as JSON.

    python bench/peer_generate.py WORKLOAD DEVICE '{"precision": "float32"}'

The model has no adapter, as if it had been merged, which favours transformers.
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from machine import cores
from workload import Workload


@torch.inference_mode()
def main() -> None:
    path, device, settings = sys.argv[1:]
    work = Workload.load(Path(path))
    torch.set_num_threads(cores())
    dtype = json.loads(settings)["precision"]
    model = AutoModelForCausalLM.from_pretrained(work.model, dtype=dtype).to(device)
    tokenizer = AutoTokenizer.from_pretrained(work.model, padding_side="left")
    seconds = []
    for prompts in work.prompt_ids:
        batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(device)
        start = time.perf_counter()
        sequences = model.generate(
            **batch,
            do_sample=True,
            temperature=1.0,
            top_k=0,
            num_return_sequences=work.samples,
            min_new_tokens=work.reply_tokens,
            max_new_tokens=work.reply_tokens,
        ).cpu()
        seconds.append(time.perf_counter() - start)
        replies = sequences[:, batch["input_ids"].shape[1] :]
        assert replies.shape == (len(prompts) * work.samples, work.reply_tokens)
        assert (replies != tokenizer.eos_token_id).all()
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
