"""Trains on a workload with TRL's GRPOTrainer, and prints each step's seconds as JSON.

python bench/peer_trl.py WORKLOAD DEVICE SETTINGS

SETTINGS is JSON, as in {"precision": "float32", "micro-batch": 8, "checkpointing": "off"}. It may
also name one of `SAMPLERS` as "sampling".
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from machine import cores
from peer_rollout import play
from workload import Workload

SAMPLERS: dict[str, dict[str, Any]] = {
    "generate": {},
    # transformers compiles the model for a cache of fixed size.
    "static cache": {"cache_implementation": "static"},
    "vLLM": {"use_vllm": True, "vllm_mode": "colocate"},
}


class Stopwatch(TrainerCallback):  # type: ignore[misc]
    """A trainer step covers sampling, rewards, every micro-batch and the optimizer."""

    def __init__(self, gpu: bool) -> None:
        self.gpu = gpu
        self.start = 0.0
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if self.gpu:
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self.start)


def train(work: Workload, gpu: bool, settings: dict[str, Any], folder: str) -> list[float]:
    micro_batch = settings["micro-batch"]
    sequences = len(work.chats[0]) * work.samples
    assert sequences % micro_batch == 0, f"the micro-batch must divide {sequences}"
    played: list[list[Any]] = []

    def length(prompts: list[Any], completions: list[Any], **columns: Any) -> list[float]:
        turns, between = 1 + len(work.observations), sum(map(len, work.observations))
        expected = [turns * length + between for length in work.lengths[len(played)]]
        assert [len(ids) for ids in columns["completion_ids"][:: work.samples]] == expected
        played.append(prompts)
        return [float(len(reply[0]["content"])) for reply in completions]

    sampler = settings.get("sampling", "generate")
    least = "min_tokens" if sampler == "vLLM" else "min_new_tokens"
    config = GRPOConfig(
        **SAMPLERS[sampler],
        output_dir=folder,
        use_cpu=not gpu,
        bf16=settings["precision"] == "bfloat16",
        model_init_kwargs={"dtype": settings["precision"], "device_map": None},
        max_steps=len(work.chats),
        shuffle_dataset=False,
        num_generations=work.samples,
        per_device_train_batch_size=micro_batch,
        # One generation batch per optimizer step, so TRL needs no pass for old log-probabilities.
        gradient_accumulation_steps=sequences // micro_batch,
        max_completion_length=work.reply_tokens,
        generation_kwargs={least: work.reply_tokens},
        temperature=1.0,
        top_k=0,
        beta=0.0,
        gradient_checkpointing=settings["checkpointing"] == "on",
        learning_rate=work.lr,
        lr_scheduler_type="constant",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    stopwatch = Stopwatch(gpu)
    trainer = GRPOTrainer(
        model=work.model,
        args=config,
        reward_funcs=length,
        train_dataset=Dataset.from_list([{"prompt": chat} for step in work.chats for chat in step]),
        peft_config=LoraConfig(
            r=work.rank,
            lora_alpha=2 * work.rank,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        ),
        callbacks=[stopwatch],
        rollout_func=None if work.is_uniform else lambda _, trainer: play(work, trainer),
    )
    for chats, ids in zip(work.chats, work.prompt_ids, strict=True):
        encoded = trainer.processing_class.apply_chat_template(chats, add_generation_prompt=True)
        assert encoded["input_ids"] == ids
    trainer.train()
    assert played == [[chat for chat in step for _ in range(work.samples)] for step in work.chats]
    return stopwatch.seconds


def main() -> None:
    path, device, settings = sys.argv[1:]
    work = Workload.load(Path(path))
    gpu = device != "cpu"
    if gpu:
        # The trainer would otherwise spread over every GPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = device.removeprefix("cuda:")
    torch.set_num_threads(cores())
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        seconds = train(work, gpu, json.loads(settings), folder)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
