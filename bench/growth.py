"""How a step's time and memory grow with ten times the tasks, the prompt and the policies."""

import json
from collections.abc import Callable, Iterator

import binary
from binary import Record, Run
from measurements import HERE, Bench, per_step
from table import Row, gigabytes, memory, seconds, slower

# A second step of 40 tasks would run out of prompts, and repeated ones are cheaper.
ONE_STEP: Record = {"log.tokens": True, "train.steps": 1}


def compare(work: str, small: Run, large: Run) -> Row:
    def cost(run: Run) -> str:
        return f"{seconds(run.metrics[0]['step_seconds'])}, {gigabytes(run.usage.peak_bytes)}"

    time = large.metrics[0]["step_seconds"] / small.metrics[0]["step_seconds"]
    peak = large.usage.peak_bytes / small.usage.peak_bytes
    return Row(work, cost(large), cost(small), f"{time:.1f} x the time, {peak:.1f} x the memory")


def tasks(bench: Bench) -> Iterator[Row]:
    small = bench.speed
    large = bench.coevo("scaling", "speed.toml", ONE_STEP | {"train.tasks_per_step": 40})
    assert len({tuple(turn["prompt_ids"]) for turn in large.turns}) == 40
    work, peer = "10 x the tasks", "`speed.toml`"
    ours, theirs = large.metrics[0]["step_seconds"], per_step(small)
    yield slower(f"{work}, a step", ours, peer, theirs, 11)
    yield memory(f"{work}, peak memory", large.usage.peak_bytes, peer, small.usage.peak_bytes, 1.5)


def prompt_length(bench: Bench) -> Iterator[Row]:
    def run(words: int) -> Run:
        prompt = " ".join(["apples"] * words)
        settings = {"train.tasks_per_step": 1, "turns.solver.prompt": prompt}
        return bench.coevo(f"prompt-{words}", "speed.toml", ONE_STEP | settings)

    # With the chat template and the reply, the longer fills the model's context of 8,192 tokens.
    small, large = run(785), run(8129)
    short, long = (len(each.turns[0]["prompt_ids"]) for each in (small, large))
    yield compare(f"A prompt of {long:,} tokens against {short:,}", small, large)


def policies(bench: Bench) -> Iterator[Row]:
    def run(count: int) -> Run:
        """Ten roles that each answer one prompt, and share `count` policies."""
        lines = ['models.smol.source = "HuggingFaceTB/SmolLM2-135M-Instruct"']
        lines += [f'policies.p{index}.model = "smol"' for index in range(count)]
        lengths = "min_tokens = 32, max_tokens = 32"
        lines += [f'roles.r{i} = {{ policy = "p{i % count}", {lengths} }}' for i in range(10)]
        lines += ["train = { steps = 1, tasks_per_step = 1 }", "[[turns]]", 'id = "seat"']
        lines += ['each = "range(10)"', "parallel = true"]
        for index, row in enumerate(binary.read_lines(HERE / "speed-prompts.jsonl")[:10]):
            lines += ["[[turns.turns]]", f'role = "r{index}"', f'when = "seat == {index}"']
            # Without `keep`, the limit on turns counts every seat's samples as multiplying.
            lines += ["samples = 8", "keep = 0"]
            lines += [f"prompt = {json.dumps(row['question'])}", 'reward = "this.logprob"']
        scenario = bench.scratch / f"policies-{count}.toml"
        scenario.write_text("\n".join(lines))
        return binary.run(scenario, scenario.with_suffix(""), bench.device)

    yield compare("10 policies against 1, on the same prompts", run(1), run(10))


MEASUREMENTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "more-tasks": tasks,
    "long-prompt": prompt_length,
    "more-policies": policies,
}
