//! Reading a PEFT adapter folder.

use std::collections::HashSet;
use std::path::Path;

use candle_core::{DType, Device, Tensor};

use super::peft_config::{CONFIG_FILE, PeftConfig};
use super::peft_names::{
    PREFIX, belongs_to, frozen_copy_name, is_frozen, lora_factors, lora_names, module_of,
    trained_copy_name,
};
use super::policy::{Weights, WeightsKind};
use crate::io::pickle;
use crate::io::safetensors::{Tensors, mmap};
use crate::model::Model;
use crate::model::layer::{EMBEDDING, LM_HEAD};
use crate::{Error, Result};

pub(super) const WEIGHTS_FILE: &str = "adapter_model.safetensors";
const PICKLE_FILE: &str = "adapter_model.bin";

/// The files that make the adapter in `folder`.
pub fn adapter_files(folder: &Path) -> Vec<&'static str> {
    vec![CONFIG_FILE, weights_file(folder)]
}

fn weights_file(folder: &Path) -> &'static str {
    if !folder.join(WEIGHTS_FILE).exists() && folder.join(PICKLE_FILE).exists() {
        PICKLE_FILE
    } else {
        WEIGHTS_FILE
    }
}

fn load_tensors(path: &Path) -> Result<Tensors> {
    if path.ends_with(PICKLE_FILE) {
        return pickle::load(path);
    }
    let file = mmap(path)?;
    let mut tensors = Tensors::new();
    for (name, _) in file.tensors() {
        let tensor = file
            .load(&name, &Device::Cpu)
            .map_err(|error| Error::file(path, error))?;
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

impl Weights {
    /// The LoRA adapter that PEFT saved in `folder`.
    pub fn from_peft(model: &Model, folder: &Path) -> Result<Self> {
        let peft = PeftConfig::read(folder)?;
        let path = folder.join(weights_file(folder));
        let mut reader = AdapterReader {
            model,
            peft: &peft,
            path: &path,
            unread: load_tensors(&path)?,
            tensors: Tensors::new(),
        };
        reader.read_factors()?;
        let frozen = reader.read_copies()?;
        if let Some(name) = reader.unread.keys().next() {
            let has_experts = model
                .config
                .layers
                .iter()
                .any(|each| each.experts.is_some());
            let cause = if has_experts && name.contains(".mlp.") {
                format!("it has {name}, but a model with experts can have LoRA only on attention")
            } else {
                format!("{name} is neither LoRA on a layer of this model nor a copy of one")
            };
            return Err(Error::file(&path, cause));
        }
        if reader.tensors.is_empty() {
            return Err(Error::file(&path, "it holds no adapter"));
        }
        if peft.ensure_weight_tying && model.config.tie_word_embeddings {
            reader.tie_head()?;
        }
        reader.keep_changed_copies(frozen)?;
        Ok(Self {
            kind: WeightsKind::Lora {
                rank: peft.rank,
                alpha: peft.alpha,
            },
            tensors: reader.tensors,
            ..Self::base()
        })
    }

    /// Fails if this adapter, which was read from `folder`, asks for a kind of training that is not
    /// supported.
    pub fn require_trainable(&self, model: &Model, folder: &Path) -> Result<()> {
        let peft = PeftConfig::read(folder)?;
        let adapts_head = |name: &String| belongs_to(name, module_of(LM_HEAD)) && !is_frozen(name);
        let cause = if peft.dropout > 0.0 {
            format!(
                "`lora_dropout` is {}, but a policy learns from the distribution that it sampled, \
                 without dropout. Write \"lora_dropout\": 0 there, which changes no reply",
                peft.dropout
            )
        } else if peft.ensure_weight_tying
            && model.config.tie_word_embeddings
            && self.tensors.keys().any(adapts_head)
        {
            "`ensure_weight_tying` is true, but the head and the embedding are trained apart. \
             Write \"ensure_weight_tying\": false there, and name `lm_head` beside `embed_tokens`"
                .to_owned()
        } else {
            return Ok(());
        };
        let cause = format!("{cause}; or give the policy train = \"frozen\"");
        Err(Error::file(&folder.join(CONFIG_FILE), cause))
    }
}

/// Moves the tensors that it recognises from `unread` to `tensors`. Any that remain are an error.
struct AdapterReader<'a> {
    model: &'a Model,
    peft: &'a PeftConfig,
    path: &'a Path,
    unread: Tensors,
    tensors: Tensors,
}

impl AdapterReader<'_> {
    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
        let Some(tensor) = self.unread.remove(name) else {
            return Ok(None);
        };
        if tensor.dims() != shape || !tensor.dtype().is_float() {
            let advice = if shape.contains(&self.model.config.vocab_size) {
                "; if tokens were added for it, use the resized model as `source`"
            } else {
                ""
            };
            let cause = format!(
                "this model needs {name} of shape {shape:?}, and it is {:?} of {:?}{advice}",
                tensor.dtype(),
                tensor.dims()
            );
            return Err(Error::file(self.path, cause));
        }
        Ok(Some(tensor.to_dtype(DType::F32)?))
    }

    fn read_factors(&mut self) -> Result<()> {
        let rank = self.peft.rank;
        let config = &self.model.config;
        let mut adaptable = HashSet::from([EMBEDDING, LM_HEAD].map(str::to_owned));
        for layer in 0..config.num_layers() {
            let projections = config.lora_projections(layer).into_iter();
            adaptable.extend(projections.map(|projection| projection.weight_name(layer)));
        }
        for (name, shape) in config.untied_parameters() {
            let module = module_of(&name);
            let [outputs, inputs] = match shape[..] {
                _ if !adaptable.contains(&name) => continue,
                // An embedding maps from tokens to vectors, so its sides are the other way round.
                [tokens, width] if name == EMBEDDING => [width, tokens],
                [outputs, inputs] => [outputs, inputs],
                _ => continue,
            };
            let names = lora_names(module);
            let a = self.take(&names[0], &[rank, inputs])?;
            let b = self.take(&names[1], &[outputs, rank])?;
            let cause = match (a, b) {
                (None, None) => continue,
                (Some(a), Some(b)) if self.peft.targets(module) => {
                    self.tensors.extend(names.into_iter().zip([a, b]));
                    continue;
                }
                (Some(_), Some(_)) => {
                    format!("it has LoRA on {module}, which {CONFIG_FILE} leaves out")
                }
                _ => format!("it has only one of LoRA's two matrices for {module}"),
            };
            return Err(Error::file(self.path, cause));
        }
        Ok(())
    }

    /// Keeps the copies of `modules_to_save`, which are trained. Returns the other copies by
    /// parameter name. PEFT writes those over the model's own when it loads the adapter.
    fn read_copies(&mut self) -> Result<Tensors> {
        let mut frozen = Tensors::new();
        for (name, shape) in self.model.config.untied_parameters() {
            let module = module_of(&name);
            let leaf = &name[module.len()..];
            let saved = self.peft.saves(module);
            for (wrapper, trains) in [
                (".modules_to_save", true),
                ("", saved),
                (".base_layer", false),
                (".original_module", false),
            ] {
                match self.take(&format!("{PREFIX}{module}{wrapper}{leaf}"), &shape)? {
                    Some(tensor) if trains => self.tensors.insert(trained_copy_name(&name), tensor),
                    Some(tensor) => frozen.insert(name.clone(), tensor),
                    None => None,
                };
            }
        }
        Ok(frozen)
    }

    /// Gives the head what the embedding has, as `ensure_weight_tying` asks.
    fn tie_head(&mut self) -> Result<()> {
        if let Some(copy) = self.tensors.get(&trained_copy_name(EMBEDDING)) {
            self.tensors
                .insert(trained_copy_name(LM_HEAD), copy.clone());
            return Ok(());
        }
        if let Some([a, b]) = lora_factors(&self.tensors, module_of(EMBEDDING)) {
            let transposed = [b.t()?.contiguous()?, a.t()?.contiguous()?];
            self.tensors
                .extend(lora_names(module_of(LM_HEAD)).into_iter().zip(transposed));
        }
        Ok(())
    }

    /// Keeps only the frozen copies that differ from the model's parameters. PEFT saves the whole
    /// embedding and head whenever they have LoRA, and unchanged ones would bloat every checkpoint.
    fn keep_changed_copies(&mut self, mut frozen: Tensors) -> Result<()> {
        let config = &self.model.config;
        let shared = frozen.get(LM_HEAD).or(frozen.get(EMBEDDING));
        if let Some(shared) = shared.filter(|_| config.tie_word_embeddings).cloned() {
            frozen.extend([LM_HEAD, EMBEDDING].map(|name| (name.to_owned(), shared.clone())));
        }
        frozen.retain(|name, _| !self.tensors.contains_key(&trained_copy_name(name)));
        if frozen.is_empty() {
            return Ok(());
        }
        let checkpoint = self.model.checkpoint()?;
        for (name, tensor) in frozen {
            let original = checkpoint.get(config.stored_name(&name))?;
            let differing = original.to_dtype(DType::F32)?.ne(&tensor)?.flatten_all()?;
            if differing.max(0)?.to_scalar::<u8>()? > 0 {
                self.tensors.insert(frozen_copy_name(&name), tensor);
            }
        }
        Ok(())
    }
}
