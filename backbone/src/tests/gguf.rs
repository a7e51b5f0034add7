//! GGUF files, written here by candle. `checks/test_gguf.py` has those that llama.cpp writes.

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};

use super::*;
use crate::model::gguf::stored_name;

/// A model that is wide enough for quantized blocks, as a folder with safetensors.
fn wide_model() -> (tempfile::TempDir, Tensors) {
    let shape = InitShape {
        layers: 1,
        hidden: 64,
        heads: 2,
        context: 16,
    };
    let source = ModelSource::Init {
        shape,
        seed: [1; 32],
    };
    let model = Model::open(&source, Arc::new(|_, _, _| ())).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in &model.text_files.0 {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    (folder, Weights::full(&model).unwrap().tensors)
}

fn write(path: &Path, architecture: &str, tensors: &Tensors, dtype: GgmlDType) {
    let mut stored = Vec::new();
    for (name, tensor) in tensors {
        let mut tensor = tensor.clone();
        if architecture == "llama" && (name.contains("q_proj") || name.contains("k_proj")) {
            let halves = tensor.reshape(((), 2, 16, 64)).unwrap();
            let interleaved = halves.transpose(1, 2).unwrap();
            tensor = interleaved.reshape(tensor.shape()).unwrap();
        }
        let dtype = [GgmlDType::F32, dtype][tensor.rank() - 1];
        stored.push((
            stored_name(name),
            QTensor::quantize(&tensor, dtype).unwrap(),
        ));
    }
    let stored: Vec<_> = stored.iter().map(|(name, each)| (&**name, each)).collect();
    let architecture = gguf_file::Value::String(architecture.to_owned());
    let mut file = std::fs::File::create(path).unwrap();
    gguf_file::write(
        &mut file,
        &[("general.architecture", &architecture)],
        &stored,
    )
    .unwrap();
}

#[test]
fn weights_keep_the_values_that_the_file_gives_them() {
    let (folder, tensors) = wide_model();
    let path = folder.path().join("Model.GGUF");
    std::fs::write(folder.path().join("model.safetensors.index.json"), "{}").unwrap();
    for (architecture, dtype, quantization) in [
        ("llama", GgmlDType::F32, None),
        ("llama", GgmlDType::Q5_0, None),
        ("llama", GgmlDType::Q8_0, Some(Quantization::Q8_0)),
        ("llama", GgmlDType::Q4_0, Some(Quantization::Q8_0)),
        ("qwen2", GgmlDType::Q4_0, Some(Quantization::Q4_0)),
    ] {
        write(&path, architecture, &tensors, dtype);
        let mut model = Arc::into_inner(open(folder.path()).unwrap()).unwrap();
        model.quantization = quantization;
        let loaded = Weights::full(&model).unwrap().tensors;
        for (name, tensor) in &tensors {
            let dtype = [GgmlDType::F32, dtype][tensor.rank() - 1];
            let rounded = QTensor::quantize(tensor, dtype).unwrap();
            let expected = rounded.dequantize(&candle_core::Device::Cpu).unwrap();
            assert_eq!(values(&loaded[name]), values(&expected), "{dtype:?} {name}");
        }
        assert!(
            model
                .provenance()
                .unwrap()
                .sha256
                .contains_key("Model.GGUF")
        );
    }
}

#[test]
fn a_file_that_does_not_match_its_config_is_refused() {
    let (folder, tensors) = wide_model();
    let path = folder.path().join("model.gguf");
    let refused = |architecture, tensors: &Tensors, cause| {
        write(&path, architecture, tensors, GgmlDType::Q8_0);
        assert_refused(open(folder.path()), cause);
    };
    refused("gemma3", &tensors, "its architecture is `gemma3`");
    let mut changed = tensors.clone();
    let norm = changed.remove("model.norm.weight").unwrap();
    refused("llama", &changed, "lacks output_norm.weight");
    changed.insert("model.norm.weight".to_owned(), norm.repeat(2).unwrap());
    refused("llama", &changed, "config.json calls for [64]");
    changed = tensors.clone();
    changed.insert("model.layers.1.input_layernorm.weight".to_owned(), norm);
    refused("llama", &changed, "holds blk.1.attn_norm.weight");

    write(&path, "llama", &tensors, GgmlDType::Q8_0);
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..bytes.len() / 2]).unwrap();
    assert_refused(Weights::full(&open(folder.path()).unwrap()), "cut off");
    std::fs::write(&path, &bytes[..100]).unwrap();
    assert_refused(open(folder.path()), "damaged");
    std::fs::write(folder.path().join("other.gguf"), bytes).unwrap();
    assert_refused(open(folder.path()), "model.gguf and other.gguf");
}
