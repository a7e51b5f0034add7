"""What the checks run on, and how closely coevo must agree with PyTorch there."""

import os
from dataclasses import dataclass
from pathlib import Path

DEVICE = os.environ.get("COEVO_DEVICE", "cpu")
SCENARIOS = Path(__file__).parent / "scenarios"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True)
class Tolerance:
    worst_logprob: float
    mean_logprob: float
    gradient_norm: float
    """Relative."""
    update: float
    """The distance between two sets of trained weights, relative to how far they moved."""


# The reference is always f32 on the CPU. On a GPU the base is bf16, in which transformers itself
# strays from f32 log-probabilities by about 0.3 at worst and 0.03 on average.
F32 = Tolerance(worst_logprob=2e-3, mean_logprob=2e-4, gradient_norm=1e-3, update=5e-3)
BF16 = Tolerance(worst_logprob=0.75, mean_logprob=0.06, gradient_norm=0.1, update=0.3)
TOLERANCE = F32 if DEVICE == "cpu" else BF16
