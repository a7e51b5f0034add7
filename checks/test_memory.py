"""Policies on one model share its weights."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from setting import DEVICE, SMALL


def test_seven_policies_hold_one_copy_of_the_base(coevo):
    # Seven policies share no tokens, so they would also keep more activations than one.
    uncached = {"train.activation_cache_mb": 0}
    seven = coevo("seven", uncached)
    shared = {f"roles.{role}.policy": "p1" for role in seven.scenario["roles"]}
    one = coevo("seven", uncached | shared | {"policies": {"p1": {"model": "smol", "rank": 2}}})
    for policy in seven.scenario["policies"]:
        assert seven.metrics[0][f"{policy}/grad_norm"] > 0

    # The file is bf16, the smallest form that a copy can take.
    copy = Path(hf_hub_download(SMALL, "model.safetensors")).stat().st_size
    few, many = one.usage.peak_bytes, seven.usage.peak_bytes
    print(f"Peak on {DEVICE}: {few / 1e6:.0f} MB with one policy, {many / 1e6:.0f} MB with seven")
    assert few > copy
    assert many - few < copy
