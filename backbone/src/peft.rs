//! Reading a PEFT adapter folder.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};

use crate::config::{EMBEDDING, HEAD};
use crate::peft_config::{CONFIG, Settings};
use crate::weights::{self, Kind, PREFIX, Tensors, frozen_name, lora_names_of, module};
use crate::{Error, Model, Result, Weights, checkpoint, pickle};

pub(crate) const WEIGHTS: &str = "adapter_model.safetensors";
const PICKLED: &str = "adapter_model.bin";

/// The files that make the adapter in `folder`.
pub fn adapter_files(folder: &Path) -> Vec<&'static str> {
    vec![CONFIG, weights_file(folder)]
}

fn weights_file(folder: &Path) -> &'static str {
    match !folder.join(WEIGHTS).exists() && folder.join(PICKLED).exists() {
        true => PICKLED,
        false => WEIGHTS,
    }
}

impl Weights {
    /// The LoRA adapter that PEFT saved in `folder`.
    pub fn from_peft(model: &Model, folder: &Path) -> Result<Self> {
        let settings = Settings::read(folder)?;
        let file = weights_file(folder);
        let path = folder.join(file);
        let found = match file {
            PICKLED => pickle::load(&path)?,
            _ => {
                let file = checkpoint::map(&path)?;
                let load = |(name, _): (String, _)| {
                    let tensor = file.load(&name, &Device::Cpu);
                    Ok((name, tensor.map_err(|error| Error::file(&path, error))?))
                };
                file.tensors()
                    .into_iter()
                    .map(load)
                    .collect::<Result<_>>()?
            }
        };
        let mut reader = Reader {
            model,
            settings: &settings,
            path: &path,
            found,
            tensors: Tensors::new(),
        };
        reader.read_factors()?;
        let frozen = reader.read_copies()?;
        if let Some(name) = reader.found.keys().next() {
            let cause =
                format!("{name} is neither LoRA on a layer of this model nor a copy of one");
            return Err(Error::file(&path, cause));
        }
        if reader.tensors.is_empty() {
            return Err(Error::file(&path, "it holds no adapter"));
        }
        if settings.ties && model.config.tied {
            reader.tie()?;
        }
        reader.keep_changed(frozen)?;
        Ok(Self {
            kind: Kind::Lora {
                rank: settings.rank,
                alpha: settings.alpha,
            },
            tensors: reader.tensors,
        })
    }

    /// Refuses this adapter, read from `folder`, if it asks for training of a kind that is not done.
    pub fn require_trainable(&self, model: &Model, folder: &Path) -> Result<()> {
        let settings = Settings::read(folder)?;
        let head = format!("{PREFIX}{}.", module(HEAD));
        let adapts_head = |name: &String| name.starts_with(&head) && !weights::is_frozen(name);
        let cause = if settings.dropout > 0.0 {
            format!(
                "`lora_dropout` is {}, but a policy learns from the distribution that it sampled, \
                 without dropout. Write \"lora_dropout\": 0 there, which changes no reply",
                settings.dropout
            )
        } else if settings.ties && model.config.tied && self.tensors.keys().any(adapts_head) {
            "`ensure_weight_tying` is true, but the head and the embedding are trained apart. \
             Write \"ensure_weight_tying\": false there, and name `lm_head` beside `embed_tokens`"
                .to_owned()
        } else {
            return Ok(());
        };
        let cause = format!("{cause}; or give the policy train = \"frozen\"");
        Err(Error::file(&folder.join(CONFIG), cause))
    }
}

/// Moves what it understands from `found` to `tensors`.
struct Reader<'a> {
    model: &'a Model,
    settings: &'a Settings,
    path: &'a Path,
    found: Tensors,
    tensors: Tensors,
}

impl Reader<'_> {
    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
        let Some(tensor) = self.found.remove(name) else {
            return Ok(None);
        };
        if tensor.dims() != shape || !tensor.dtype().is_float() {
            let advice = match shape.contains(&self.model.config.vocab) {
                true => "; if tokens were added for it, use the resized model as `source`",
                false => "",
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
        let rank = self.settings.rank;
        for (name, shape) in self.model.config.untied_parameters() {
            let (module, inputs, outputs) = match shape[..] {
                [tokens, width] if name == EMBEDDING => (module(&name), tokens, width),
                [outputs, inputs] => (module(&name), inputs, outputs),
                _ => continue,
            };
            let names = lora_names_of(module);
            let a = self.take(&names[0], &[rank, inputs])?;
            let b = self.take(&names[1], &[outputs, rank])?;
            let cause = match (a, b) {
                (None, None) => continue,
                (Some(a), Some(b)) if self.settings.targets(module) => {
                    self.tensors.extend(names.into_iter().zip([a, b]));
                    continue;
                }
                (Some(_), Some(_)) => format!("it has LoRA on {module}, which {CONFIG} leaves out"),
                _ => format!("it has only one of LoRA's two matrices for {module}"),
            };
            return Err(Error::file(self.path, cause));
        }
        Ok(())
    }

    /// Keeps the copies of `modules_to_save`, which train. Returns by name the parameters that PEFT
    /// saved as it had them, and writes over the model's when it loads the adapter.
    fn read_copies(&mut self) -> Result<BTreeMap<String, Tensor>> {
        let mut frozen = BTreeMap::new();
        for (name, shape) in self.model.config.untied_parameters() {
            let module = module(&name);
            let leaf = &name[module.len()..];
            let saved = self.settings.saves(module);
            for (wrapper, trains) in [
                (".modules_to_save", true),
                ("", saved),
                (".base_layer", false),
                (".original_module", false),
            ] {
                match self.take(&format!("{PREFIX}{module}{wrapper}{leaf}"), &shape)? {
                    Some(tensor) if trains => {
                        self.tensors.insert(format!("{PREFIX}{name}"), tensor)
                    }
                    Some(tensor) => frozen.insert(name.clone(), tensor),
                    None => None,
                };
            }
        }
        Ok(frozen)
    }

    /// Gives the head what the embedding has, as `ensure_weight_tying` asks.
    fn tie(&mut self) -> Result<()> {
        if let Some(copy) = self.tensors.get(&format!("{PREFIX}{EMBEDDING}")) {
            self.tensors.insert(format!("{PREFIX}{HEAD}"), copy.clone());
            return Ok(());
        }
        let factors = lora_names_of(module(EMBEDDING)).map(|name| self.tensors.get(&name).cloned());
        if let [Some(a), Some(b)] = factors {
            let transposed = [b.t()?.contiguous()?, a.t()?.contiguous()?];
            self.tensors
                .extend(lora_names_of(module(HEAD)).into_iter().zip(transposed));
        }
        Ok(())
    }

    /// PEFT saves the embedding and the head beside any LoRA on them, and most often they are the
    /// model's own. Those would only swell every checkpoint.
    fn keep_changed(&mut self, mut frozen: BTreeMap<String, Tensor>) -> Result<()> {
        let config = &self.model.config;
        let shared = frozen.get(HEAD).or(frozen.get(EMBEDDING));
        if let Some(shared) = shared.filter(|_| config.tied).cloned() {
            frozen.extend([HEAD, EMBEDDING].map(|name| (name.to_owned(), shared.clone())));
        }
        frozen.retain(|name, _| !self.tensors.contains_key(&format!("{PREFIX}{name}")));
        if frozen.is_empty() {
            return Ok(());
        }
        let checkpoint = self.model.checkpoint()?;
        for (name, tensor) in frozen {
            let own = checkpoint.get(if name == HEAD {
                config.head_name()
            } else {
                &name
            })?;
            let differing = own.to_dtype(DType::F32)?.ne(&tensor)?.flatten_all()?;
            if differing.max(0)?.to_scalar::<u8>()? > 0 {
                self.tensors.insert(frozen_name(&name), tensor);
            }
        }
        Ok(())
    }
}
