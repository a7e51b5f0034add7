"""Plays a workload's episodes for TRL, where they are more than replies of one length.

As in TRL's own loop for tools, each turn is one call of `generate` on the whole conversation.
"""

from typing import Any

import torch
from trl.models import unwrap_model_for_generation

from workload import Workload


@torch.no_grad()
def play(work: Workload, trainer: Any) -> dict[str, Any]:
    step = trainer.state.global_step
    prompts = [ids for ids in work.prompt_ids[step] for _ in range(work.samples)]
    lengths = [length for length in work.lengths[step] for _ in range(work.samples)]
    completions: list[list[int]] = [[] for _ in prompts]
    masks: list[list[int]] = [[] for _ in prompts]
    for observation in [[], *work.observations]:
        for completion, mask in zip(completions, masks, strict=True):
            completion += observation
            mask += [0] * len(observation)
        inputs = [prompt + so_far for prompt, so_far in zip(prompts, completions, strict=True)]
        # `generate` goes on computing a sequence that has ended, so cutting it saves nothing.
        for row, reply in enumerate(generate(trainer, inputs, max(lengths))):
            completions[row] += reply[: lengths[row]]
            masks[row] += [1] * lengths[row]
    return {
        "prompt_ids": prompts,
        "completion_ids": completions,
        "logprobs": None,
        "env_mask": masks,
    }


def generate(trainer: Any, inputs: list[list[int]], tokens: int) -> list[list[int]]:
    batch = trainer.processing_class.pad(
        {"input_ids": inputs}, padding_side="left", return_tensors="pt"
    ).to(trainer.accelerator.device)
    with unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as model:
        sequences = model.generate(
            **batch, do_sample=True, top_k=0, min_new_tokens=tokens, max_new_tokens=tokens
        )
    replies: list[list[int]] = sequences[:, batch["input_ids"].shape[1] :].tolist()
    return replies
