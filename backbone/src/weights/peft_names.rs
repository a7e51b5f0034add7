//! The names of an adapter's tensors, which follow PEFT's.
//!
//! For the model's parameter `MODULE.weight`, an adapter can hold these, each after [`PREFIX`]:
//!
//! | Name | Meaning |
//! |---|---|
//! | `MODULE.lora_A.weight`, `MODULE.lora_B.weight` | LoRA's two factors |
//! | `MODULE.lora_embedding_A`, `MODULE.lora_embedding_B` | The same, for the embedding |
//! | `MODULE.weight` | A copy that is trained (PEFT's `modules_to_save`) |
//! | `MODULE.base_layer.weight` | A copy that replaces the parameter and stays frozen |

use candle_core::Tensor;

use crate::io::safetensors::Tensors;
use crate::model::layer::EMBEDDING;

pub(crate) const PREFIX: &str = "base_model.model.";

/// A critic's head, `[1, hidden]`. PEFT has no such tensor.
pub(crate) const VALUE_HEAD: &str = "value_head.weight";

/// The module that a parameter belongs to: `lm_head` for `lm_head.weight`.
pub(crate) fn module_of(parameter: &str) -> &str {
    parameter
        .rsplit_once('.')
        .map_or(parameter, |(module, _)| module)
}

/// The names of LoRA's A and B on a module.
pub(crate) fn lora_names(module: &str) -> [String; 2] {
    ["A", "B"].map(|factor| {
        if module == module_of(EMBEDDING) {
            format!("{PREFIX}{module}.lora_embedding_{factor}")
        } else {
            format!("{PREFIX}{module}.lora_{factor}.weight")
        }
    })
}

pub(crate) fn trained_copy_name(parameter: &str) -> String {
    format!("{PREFIX}{parameter}")
}

pub(super) fn frozen_copy_name(parameter: &str) -> String {
    let (module, leaf) = parameter.split_at(module_of(parameter).len());
    format!("{PREFIX}{module}.base_layer{leaf}")
}

pub(crate) fn is_lora(name: &str) -> bool {
    name.contains(".lora_")
}

pub(crate) fn is_frozen(name: &str) -> bool {
    name.contains(".base_layer.")
}

/// Whether `name` is one of an adapter's tensors for this module.
pub(super) fn belongs_to(name: &str, module: &str) -> bool {
    name.starts_with(&format!("{PREFIX}{module}."))
}

/// LoRA's A and B on a module, if the adapter has them.
pub(crate) fn lora_factors<'a>(adapter: &'a Tensors, module: &str) -> Option<[&'a Tensor; 2]> {
    let [a, b] = lora_names(module);
    Some([adapter.get(&a)?, adapter.get(&b)?])
}

/// The name of the copy that replaces one of the model's parameters, if the adapter has one.
pub(crate) fn replacement_name(adapter: &Tensors, parameter: &str) -> Option<String> {
    let names = [trained_copy_name(parameter), frozen_copy_name(parameter)];
    names.into_iter().find(|name| adapter.contains_key(name))
}

pub(crate) fn replacement<'a>(adapter: &'a Tensors, parameter: &str) -> Option<&'a Tensor> {
    adapter.get(&replacement_name(adapter, parameter)?)
}
