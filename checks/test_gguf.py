"""coevo reads GGUF files as transformers does, including those that llama.cpp has quantized."""

import json
import shutil
import subprocess
import sys

import gguf
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import binary
import model_folder
from oracle import assert_agrees, assert_differs, load_model


def without_weights(source, folder):
    folder.mkdir()
    for file in [*source.glob("*.json"), *source.glob("*.jinja")]:
        shutil.copyfile(file, folder / file.name)
    return folder


@pytest.fixture(scope="module")
def half_precision(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "f16.gguf"
    writer = binary.ROOT / "bench/write_gguf.py"
    subprocess.run([sys.executable, writer, model_folder.download(), path], check=True)
    return path


@pytest.mark.parametrize(
    ("kind", "settings"), [("Q4_0", {"models.tiny.quantize": "q4_0"}), ("Q4_K_M", {})]
)
def test_a_quantized_file_means_the_same_outside(coevo, half_precision, kind, settings, tmp_path):
    source = model_folder.download()
    folder = without_weights(source, tmp_path / "model")
    quantize = ["llama-quantize", half_precision, folder / "model.gguf", kind]
    subprocess.run(quantize, check=True, capture_output=True)
    run = coevo("family", {"models.tiny.source": folder, "train.steps": 1} | settings)
    turns, roles = run.turns_at(1), run.scenario["roles"]
    theirs = AutoModelForCausalLM.from_pretrained(
        folder, gguf_file="model.gguf", dtype=torch.float32, attn_implementation="eager"
    )
    assert_agrees(theirs, turns, roles)
    assert_differs(load_model(source), turns, roles)


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_qwens_tensors_are_found_under_llama_cpps_names(coevo, family, tmp_path):
    source = binary.ROOT / "backbone/tests/reference" / family
    folder = without_weights(source, tmp_path / "model")
    layers = json.loads((source / "config.json").read_text())["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    writer = gguf.GGUFWriter(folder / "model.gguf", family)
    for shard in source.glob("model*.safetensors"):
        for name, weight in load_file(shard).items():
            stored = names.get_name(name, try_suffixes=[".weight", ".bias"])
            writer.add_tensor(stored, weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    run = coevo("family", {"models.tiny.source": folder})
    assert_agrees(load_model(source), run.turns_at(1), run.scenario["roles"])
