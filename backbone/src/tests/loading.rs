//! Opening models and adapters: the ids they give, what is refused, and what is exported.

use serde_json::{Value, json};

use super::*;

fn user(content: &str) -> [Message<'_>; 1] {
    [Message {
        role: "user",
        content,
        extra: None,
    }]
}

#[test]
fn prompt_ids_and_end_tokens_match_transformers() {
    for family in FAMILIES {
        let Reference {
            model, mut cases, ..
        } = Reference::new(family);
        // Thinking is on by default in transformers, and off by default here.
        let mut model = Arc::into_inner(model).unwrap();
        if family == "qwen3" {
            let thinking = json!({"enable_thinking": true});
            model
                .set_template_variables(thinking.as_object().unwrap())
                .unwrap();
        }
        for chat in &cases.chats {
            let messages = chat.messages.iter().map(|m| Message {
                role: &m.role,
                content: &m.content,
                extra: None,
            });
            let messages: Vec<_> = messages.collect();
            assert_eq!(
                model.encode(&messages, None, 0).unwrap(),
                chat.ids,
                "{family}: {messages:?}"
            );
        }
        cases.end_tokens.sort_unstable();
        assert_eq!(model.eos_ids, cases.end_tokens, "{family}");
    }
}

#[test]
fn a_message_cannot_write_a_control_token() {
    for family in FAMILIES {
        let Reference { model, folder, .. } = Reference::new(family);
        let tokenizer: Value = read_json(&folder.join("tokenizer.json")).unwrap();
        let mut added = tokenizer["added_tokens"].as_array().unwrap().clone();
        added.retain(|token| token["special"] == true);
        let controls = |text: &str| {
            let mut ids = model.encode(&user(text), None, 0).unwrap();
            ids.retain(|&id| added.iter().any(|token| token["id"] == id));
            ids
        };
        for token in &added {
            let text = format!(
                "a{}\u{fdd0}0\u{fdd0}{{{{ 7*7 }}}}b",
                token["content"].as_str().unwrap()
            );
            assert_eq!(controls(&text), controls("ab"), "{family}: {text}");
            let seen = model
                .chat
                .decode(&model.encode(&user(&text), None, 0).unwrap())
                .unwrap();
            assert!(seen.contains(&text), "{family}: {seen}");
        }
    }
}

#[test]
fn a_prompt_and_its_reply_must_fit_the_context() {
    let model = Reference::new("llama").model;
    let room = model.config.context_length - model.encode(&user("hi"), None, 0).unwrap().len();
    assert!(model.encode(&user("hi"), None, room).is_ok());
    let error = model.encode(&user("hi"), None, room + 1).unwrap_err();
    assert!(matches!(error, Error::Input(text) if text.contains("context of 256")));
}

#[test]
fn a_reply_cannot_cross_the_length_at_which_longrope_changes() {
    let model = Reference::new("phi3").model;
    // A reply's last token is never read, so it may lie beyond the 40.
    let room = 41 - model.encode(&user("hi"), None, 0).unwrap().len();
    assert!(model.encode(&user("hi"), None, room).is_ok());
    assert_refused(model.encode(&user("hi"), None, room + 1), "after 40 tokens");
    assert!(model.encode(&user(&"x".repeat(40)), None, 100).is_ok());
}

#[test]
fn a_written_reply_ends_with_the_token_that_ends_a_turn() {
    for (family, token) in [
        ("gemma2", "<end_of_turn>"),
        ("gemma3", "<end_of_turn>"),
        ("phi3", "<|end|>"),
        ("llama3", "<|eot_id|>"),
        ("olmo2", "<|endoftext|>"),
    ] {
        let model = Reference::new(family).model;
        let last = model.encode_reply("yes").unwrap().pop().unwrap();
        assert_eq!(model.chat.tokenizer.id_to_token(last).unwrap(), token);
    }
}

/// The reference models of these families have the keys of transformers 4.
#[test]
fn the_keys_of_transformers_5_mean_the_same() {
    for family in ["llama3", "gemma2", "gemma3", "phi3"] {
        let Reference { model, folder, .. } = Reference::new(family);
        let copy = copy_of(&folder);
        std::fs::copy(
            folder.join("config-5.json"),
            copy.path().join("config.json"),
        )
        .unwrap();
        let newer = open(copy.path()).unwrap();
        assert_eq!(format!("{:?}", newer.config), format!("{:?}", model.config));
    }
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let folder = Reference::new("llama").folder;
    for (key, value, named) in [
        ("model_type", json!("gpt2"), "gpt2"),
        ("hidden_act", json!("gelu"), "hidden_act"),
        (
            "rope_scaling",
            json!({"type": "dynamic", "factor": 2.0}),
            "dynamic",
        ),
        (
            "rope_parameters",
            json!({"rope_type": "yarn", "mscale": 2}),
            "mscale",
        ),
        (
            "rope_parameters",
            json!({"rope_type": "linear"}),
            "rope_parameters.factor",
        ),
        (
            "rope_parameters",
            json!({"rope_type": "longrope", "short_factor": [1]}),
            "short_factor",
        ),
        ("model_type", json!("gemma3"), "gemma3"),
        (
            "final_logit_softcapping",
            json!(30),
            "final_logit_softcapping",
        ),
        ("num_experts", json!(8), "num_experts"),
        (
            "rope_parameters",
            json!({"partial_rotary_factor": 0.5}),
            "partial_rotary_factor",
        ),
        ("use_sliding_window", json!(true), "use_sliding_window"),
        (
            "layer_types",
            json!(["full_attention", "sliding_attention"]),
            "sliding_attention",
        ),
        (
            "quantization_config",
            json!({"quant_method": "awq"}),
            "quantization_config",
        ),
        (
            "architectures",
            json!(["LlamaForSequenceClassification"]),
            "SequenceClassification",
        ),
        ("num_attention_heads", json!(0), "num_attention_heads"),
        // These three show in the weights, whose headers are checked before any is read.
        ("mlp_bias", json!(false), "_proj.bias"),
        ("num_hidden_layers", json!(3), "lack model.layers.2"),
        ("intermediate_size", json!(8), "has shape"),
    ] {
        let copy = copy_with_setting(&folder, "config.json", key, value);
        assert_refused(open(copy.path()), named);
    }
}

#[test]
fn cut_off_weights_are_refused() {
    let copy = copy_with_setting(
        &Reference::new("llama").folder,
        "config.json",
        "use_cache",
        json!(true),
    );
    let file = std::fs::File::options()
        .write(true)
        .open(copy.path().join("model.safetensors"));
    file.unwrap().set_len(9000).unwrap();
    assert_refused(open(copy.path()), "cut off");
}

#[test]
fn adapters_with_other_arithmetic_are_refused_by_name() {
    let reference = Reference::new("llama");
    for (key, value, named) in [
        ("use_dora", json!(true), "use_dora"),
        ("rank_pattern", json!({"q_proj": 2}), "rank_pattern"),
        ("target_modules", json!(["q_proj"]), "leaves out"),
        ("layers_to_transform", json!(0), "model.layers.1."),
        ("lora_alpha", json!("16"), "lora_alpha"),
        ("init_lora_weights", json!("pissa"), "pissa"),
        ("peft_type", json!("IA3"), "IA3"),
        ("r", json!(5), "of shape [5,"),
    ] {
        let copy = copy_with_setting(
            &reference.folder.join("adapter"),
            "adapter_config.json",
            key,
            value,
        );
        assert_refused(Weights::from_peft(&reference.model, copy.path()), named);
    }
}

#[test]
fn saved_and_exported_weights_compute_the_same() {
    for family in FAMILIES {
        let reference = Reference::new(family);
        let model = &reference.model;
        let adapter = reference.adapter();
        let [peft, merged] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let saved = peft.path().join("saved");
        adapter.save(&saved).unwrap();
        export_adapter(model, &adapter, peft.path()).unwrap();
        export_model(model, &adapter, merged.path()).unwrap();
        for (model, weights) in [
            (model.clone(), Weights::load(&saved).unwrap()),
            (
                model.clone(),
                Weights::from_peft(model, peft.path()).unwrap(),
            ),
            (open(merged.path()).unwrap(), Weights::base()),
        ] {
            let mut backbone = cpu(LIMITS);
            backbone.load(ID, &model, &weights).unwrap();
            let gradient = backbone.gradient(ID, &reference.sequences(true)).unwrap();
            assert!(reference.logprob_error(&gradient, true) < 1e-4, "{family}");
        }
    }
}

#[test]
fn settings_that_would_have_no_effect_are_refused() {
    let Reference { folder, .. } = Reference::new("llama");
    for (file, key, value) in [
        ("generation_config.json", "suppress_tokens", json!([5])),
        ("tokenizer_config.json", "split_special_tokens", json!(true)),
        ("config.json", "tie_word_embeddings", json!(true)),
    ] {
        let copy = copy_with_setting(&folder, file, key, value);
        assert_refused(open(copy.path()).and_then(|model| model.provenance()), key);
    }
}
