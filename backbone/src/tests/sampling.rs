//! Compares the sampler with the trainer, which the parity tests compare with PyTorch.

use super::*;

pub(super) fn prompt(
    ids: &[u32],
    temperature: f32,
    [min_tokens, max_tokens]: [usize; 2],
    samples: u16,
) -> SampleRequest {
    let seed = |sample: u16| {
        let mut seed = [0; 32];
        seed[..2].copy_from_slice(&sample.to_le_bytes());
        seed
    };
    SampleRequest {
        version: ID,
        ids: ids.into(),
        choices: None,
        given: Vec::new(),
        is_trained: true,
        streaming: None,
        sampling: Arc::new(SamplingParams {
            truncation: None,
            temperature,
            min_tokens,
            max_tokens,
            stop: Vec::new(),
        }),
        seeds: (0..samples).map(seed).collect(),
    }
}

pub(super) fn sequence(prompt: &SampleRequest, reply: &Reply) -> Sequence {
    Sequence {
        prompt: prompt.ids.clone(),
        tokens: reply.tokens.clone(),
        choices: prompt.choices.clone(),
        temperature: prompt.sampling.temperature,
        min_tokens: prompt.sampling.min_tokens,
        candidates: reply.candidates.clone(),
        loss: Loss::default(),
    }
}

fn loaded(mut backbone: Backbone, reference: &Reference) -> Backbone {
    backbone
        .load(ID, &reference.model, &reference.adapter())
        .unwrap();
    backbone
}

#[test]
fn the_trainer_sees_the_samplers_logprobs_at_any_temperature() {
    for family in FAMILIES {
        let reference = Reference::new(family);
        let settings = [(1.0, 0), (0.7, 5), (0.1, 0), (2.5, 12)]
            .into_iter()
            .cycle();
        let prompts: Vec<_> = (reference.cases.sequences.iter().zip(settings))
            .map(|(case, (temperature, min))| prompt(&case.prompt, temperature, [min, 12], 4))
            .collect();
        // candle's operations, first in the list, round differently in batches of other shapes.
        for (index, backbone) in backbones(LIMITS).into_iter().enumerate() {
            let mut backbone = loaded(backbone, &reference);
            let replies = backbone.sample(&prompts).unwrap();
            let sequences: Vec<_> = (prompts.iter().zip(&replies))
                .flat_map(|(prompt, replies)| replies.iter().map(|reply| sequence(prompt, reply)))
                .collect();
            let sampled: Vec<f32> = replies
                .iter()
                .flatten()
                .flat_map(|r| r.logprobs.clone())
                .collect();
            let trained = backbone.gradient(ID, &sequences).unwrap().logprobs.concat();
            let error = max_difference(&sampled, &trained);
            assert!(
                error <= if index == 0 { 5e-4 } else { 0.0 },
                "{family}: {error}"
            );
        }
    }
}

#[test]
fn given_and_greedy_replies_get_the_trainers_logprobs() {
    let reference = Reference::new("qwen2");
    let mut backbone = loaded(cpu(LIMITS), &reference);
    let ids = &reference.cases.chats[0].ids;
    let sampled = prompt(ids, 1.0, [0, 8], 3);
    let first = backbone
        .sample(&[sampled.clone(), prompt(ids, 0.0, [0, 8], 1)])
        .unwrap();
    let originals = first.concat();
    let given = SampleRequest {
        given: originals
            .iter()
            .map(|reply| reply.tokens[..].into())
            .collect(),
        ..prompt(ids, 1.0, [0, 2], 4)
    };
    // Given replies share a batch, and nodes, with the replies that draw the same tokens.
    let second = backbone.sample(&[given.clone(), sampled]).unwrap();
    assert_eq!(second[1], first[0]);
    for (scored, original) in second[0].iter().zip(&originals) {
        assert_eq!(scored.tokens, original.tokens);
        assert_eq!(scored.logprobs, original.logprobs);
        assert_eq!(scored.entropy, original.entropy);
        assert_eq!(
            backbone.score(ID, &[sequence(&given, scored)]).unwrap()[0],
            scored.logprobs
        );
    }
}

#[test]
fn draws_follow_the_distribution() {
    let reference = Reference::new("qwen2");
    let mut backbone = loaded(cpu(LIMITS), &reference);
    let prompt = prompt(&reference.cases.chats[0].ids, 1.5, [0, 1], 40_000);
    let replies = backbone
        .sample(std::slice::from_ref(&prompt))
        .unwrap()
        .remove(0);
    let every_token: Vec<_> = (0..reference.model.config.vocab_size as u32)
        .map(|token| {
            sequence(
                &prompt,
                &Reply {
                    tokens: vec![token],
                    ..Reply::default()
                },
            )
        })
        .collect();
    let logprobs = backbone.score(ID, &every_token).unwrap().concat();
    for (token, logprob) in logprobs.iter().enumerate() {
        let count = replies
            .iter()
            .filter(|reply| reply.tokens == [token as u32])
            .count() as f32;
        let mean = logprob.exp() * replies.len() as f32;
        assert!(
            (count - mean).abs() < 4.5 * mean.sqrt() + 2.0,
            "token {token}: {count} against {mean}"
        );
    }
    let entropy: f32 = logprobs
        .iter()
        .map(|logprob| -logprob.exp() * logprob)
        .sum();
    assert!((replies[0].entropy - f64::from(entropy)).abs() < 1e-4);

    let greedy = self::prompt(&prompt.ids, 0.0, [0, 1], 1);
    let likeliest = (0..logprobs.len()).max_by(|&a, &b| logprobs[a].total_cmp(&logprobs[b]));
    assert_eq!(
        backbone.sample(&[greedy]).unwrap()[0][0].tokens,
        [likeliest.unwrap() as u32]
    );
}

#[test]
fn a_reply_is_the_same_in_any_batch() {
    let reference = Reference::new("llama");
    let model = &reference.model;
    let versions = [
        reference.adapter(),
        Weights::base(),
        Weights::lora(model, 2, 4.0, [0; 32]).unwrap(),
        Weights::full(model).unwrap(),
    ];
    let chats = reference.cases.chats.iter().flat_map(|chat| [chat; 2]);
    let prompts: Vec<_> = chats
        .zip(0..)
        .map(|(chat, i)| SampleRequest {
            version: VersionId(i % 4),
            ..prompt(&chat.ids, 0.8, [0, 9], 3)
        })
        .collect();
    let [mut one_batch, mut small_batches] = [8192, 20].map(|batch_tokens| {
        cpu(BatchLimits {
            batch_tokens,
            ..LIMITS
        })
    });
    for (weights, id) in versions.iter().zip(0..) {
        one_batch.load(VersionId(id), model, weights).unwrap();
        small_batches.load(VersionId(id), model, weights).unwrap();
    }
    // Every network on a device holds the model, as does the fixture.
    let networks = Arc::strong_count(model) - 1;
    assert_eq!(networks, 4, "each backbone has one base, and the full copy");
    let together = one_batch.sample(&prompts).unwrap();
    assert_ne!(together[0], together[1], "the adapter matters");
    assert_eq!(together, small_batches.sample(&prompts).unwrap());
    for (prompt, replies) in prompts.chunks(1).zip(together.chunks(1)) {
        assert_eq!(one_batch.sample(prompt).unwrap(), replies);
    }
}

#[test]
fn what_is_cached_changes_no_reply() {
    for family in ["llama", "gemma3", "phi3"] {
        let reference = Reference::new(family);
        let with_versions = |batch_tokens| {
            let limits = BatchLimits {
                batch_tokens,
                ..LIMITS
            };
            let mut backbone = loaded(cpu(limits), &reference);
            backbone
                .load(VersionId(1), &reference.model, &Weights::base())
                .unwrap();
            backbone
        };
        // The smaller caches must evict, and make replies wait for others to end.
        let mut kept = [1, 30, 100, 8192].map(with_versions);
        let mut chats = [vec![5, 6, 7], vec![5, 6], vec![9], vec![5, 6, 7]];
        for turn in 0..4 {
            let mut prompts = Vec::new();
            for (ids, i) in chats.iter().zip(0..) {
                let sampled = SampleRequest {
                    version: VersionId(i % 2),
                    ..prompt(ids, 2.0, [0, 2 + i as usize], 3)
                };
                let (start, reply) = ids.split_at(1);
                let given = SampleRequest {
                    version: sampled.version,
                    given: vec![[reply, &[8]].concat().into()],
                    ..prompt(start, 1.0, [0, 1], 1)
                };
                prompts.extend([sampled, given]);
            }
            let alone = |prompt| with_versions(8192).sample(prompt).unwrap().remove(0);
            let expected: Vec<_> = prompts.chunks(1).map(alone).collect();
            for backbone in &mut kept {
                assert_eq!(
                    backbone.sample(&prompts).unwrap(),
                    expected,
                    "{family}, turn {turn}"
                );
            }
            for (ids, replies) in chats.iter_mut().zip(expected.iter().step_by(2)) {
                ids.extend(&replies[turn % 3].tokens);
            }
        }
    }
}

#[test]
fn a_version_that_is_loaded_again_starts_with_an_empty_cache() {
    let reference = Reference::new("llama");
    let prompts = [prompt(&reference.cases.chats[0].ids, 1.0, [0, 5], 2)];
    let other = Weights::lora(&reference.model, 2, 4.0, [0; 32]).unwrap();
    let [mut used, mut fresh] = [(); 2].map(|()| loaded(cpu(LIMITS), &reference));
    used.sample(&prompts).unwrap();
    used.load(ID, &reference.model, &other).unwrap();
    fresh.load(ID, &reference.model, &other).unwrap();
    assert_eq!(
        used.sample(&prompts).unwrap(),
        fresh.sample(&prompts).unwrap()
    );
}

#[test]
fn a_reply_ends_with_any_end_token_but_not_before_min_tokens() {
    let reference = Reference::new("llama3");
    let ends = &reference.cases.end_tokens;
    let prompt = prompt(&reference.cases.chats[0].ids, 5.0, [6, 40], 200);
    let replies = loaded(cpu(LIMITS), &reference)
        .sample(&[prompt])
        .unwrap()
        .remove(0);
    for Reply { tokens, .. } in &replies {
        let end = tokens.iter().position(|token| ends.contains(token));
        assert!(end.map_or(tokens.len() == 40, |end| end >= 6
            && end == tokens.len() - 1));
    }
    for end in ends {
        assert!(replies.iter().any(|reply| reply.tokens.last() == Some(end)));
    }
}

#[test]
fn a_stop_text_cuts_the_text_but_not_the_tokens() {
    let reference = Reference::new("llama");
    let mut backbone = loaded(cpu(LIMITS), &reference);
    let unstopped = prompt(&reference.cases.chats[0].ids, 3.0, [0, 40], 40);
    let stop = ["e", "t"].map(String::from);
    let sampling = SamplingParams {
        stop: stop.to_vec(),
        ..(*unstopped.sampling).clone()
    };
    let stopped = SampleRequest {
        sampling: Arc::new(sampling),
        ..unstopped.clone()
    };
    let replies = backbone.sample(&[unstopped, stopped]).unwrap();
    assert_ne!(replies[0], replies[1]);
    for (unstopped, stopped) in replies[0].iter().zip(&replies[1]) {
        assert_eq!(
            unstopped.text.split(['e', 't']).next(),
            Some(stopped.text.as_str())
        );
        assert!(unstopped.tokens.starts_with(&stopped.tokens));
        let has_stop = |tokens: &[u32]| {
            reference
                .model
                .chat
                .decode(tokens)
                .unwrap()
                .contains(['e', 't'])
        };
        assert_eq!(has_stop(&stopped.tokens), has_stop(&unstopped.tokens));
        assert!(!has_stop(&stopped.tokens[..stopped.tokens.len() - 1]));
    }
}

#[test]
fn choices_are_drawn_and_scored_under_one_distribution() {
    let reference = Reference::new("qwen2");
    // Some share their first tokens, one is the start of another, and one spells a control token.
    let texts = ["x", "x y", "x z z", "q", "", "<|im_end|>"].map(String::from);
    let choices = Arc::new(reference.model.choices(&texts).unwrap());
    let prompt = SampleRequest {
        choices: Some(choices.clone()),
        ..prompt(&reference.cases.chats[0].ids, 4.0, [3, 3], 4000)
    };
    for backbone in backbones(LIMITS) {
        let mut backbone = loaded(backbone, &reference);
        let replies = backbone
            .sample(std::slice::from_ref(&prompt))
            .unwrap()
            .remove(0);
        let each = choices.tokens().iter().map(|tokens| Reply {
            tokens: tokens.clone(),
            ..Reply::default()
        });
        let each: Vec<_> = each.map(|reply| sequence(&prompt, &reply)).collect();
        let mut total = 0.0;
        let mut counted = 0;
        for (text, logprobs) in texts.iter().zip(backbone.score(ID, &each).unwrap()) {
            let drawn: Vec<_> = replies.iter().filter(|reply| reply.text == *text).collect();
            let probability = logprobs.iter().sum::<f32>().exp();
            let mean = probability * 4000.0;
            assert!(
                (drawn.len() as f32 - mean).abs() < 4.5 * mean.sqrt(),
                "{text}"
            );
            assert!(max_difference(&drawn[0].logprobs, &logprobs) < 1e-4);
            total += probability;
            counted += drawn.len();
        }
        assert!((total - 1.0).abs() < 1e-5 && counted == 4000);
    }
}

#[test]
fn a_truncated_reply_is_trained_among_the_tokens_it_was_drawn_from() {
    let reference = Reference::new("llama");
    let mut truncated = prompt(&reference.cases.sequences[0].prompt, 0.8, [2, 6], 40);
    Arc::make_mut(&mut truncated.sampling).truncation = Some(Truncation {
        top_k: 3,
        top_p: 1.0,
    });
    for backbone in backbones(LIMITS) {
        let mut backbone = loaded(backbone, &reference);
        let replies = backbone
            .sample(std::slice::from_ref(&truncated))
            .unwrap()
            .concat();
        let firsts: std::collections::BTreeMap<_, _> = replies
            .iter()
            .map(|reply| (reply.tokens[0], reply.logprobs[0].exp()))
            .collect();
        assert_eq!(firsts.len(), 3);
        assert!((firsts.values().sum::<f32>() - 1.0).abs() < 1e-5);
        let sequences: Vec<_> = replies
            .iter()
            .map(|reply| sequence(&truncated, reply))
            .collect();
        let sampled: Vec<_> = replies
            .iter()
            .flat_map(|reply| reply.logprobs.clone())
            .collect();
        assert!(max_difference(&sampled, &backbone.score(ID, &sequences).unwrap().concat()) < 5e-4);
    }
}

#[test]
fn a_reply_keeps_its_special_tags_and_can_stop_at_one() {
    let reference = Reference::new("llama");
    let mut backbone = loaded(cpu(LIMITS), &reference);
    let tag = "<|im_start|>";
    let id = reference.model.chat.tokenizer.special_tokens[tag].0;
    let unstopped = prompt(&reference.cases.chats[0].ids, 9.0, [0, 40], 100);
    let stopped = SampleRequest {
        sampling: Arc::new(SamplingParams {
            stop: vec![tag.to_owned()],
            ..(*unstopped.sampling).clone()
        }),
        ..unstopped.clone()
    };
    let replies = backbone.sample(&[unstopped, stopped]).unwrap();
    assert!(replies[0].iter().any(|reply| reply.tokens.contains(&id)));
    assert!(replies[0].iter().any(|reply| !reply.cut_off));
    for (unstopped, stopped) in replies[0].iter().zip(&replies[1]) {
        assert_eq!(unstopped.text.contains(tag), unstopped.tokens.contains(&id));
        assert!(!unstopped.text.contains("<|im_end|>"));
        assert_eq!(
            unstopped.text.split(tag).next(),
            Some(stopped.text.as_str())
        );
        assert_eq!(
            unstopped.tokens.split_inclusive(|&own| own == id).next(),
            Some(&stopped.tokens[..])
        );
    }
}

#[test]
fn the_models_own_stop_strings_end_a_reply() {
    let reference = Reference::new("llama");
    let stops = serde_json::json!(["e"]);
    let copy = copy_with_setting(
        &reference.folder,
        "generation_config.json",
        "stop_strings",
        stops,
    );
    let prompts = [prompt(&reference.cases.chats[0].ids, 3.0, [0, 40], 40)];
    let has_stop = [reference.model, open(copy.path()).unwrap()].map(|model| {
        let mut backbone = cpu(LIMITS);
        backbone.load(ID, &model, &Weights::base()).unwrap();
        backbone.sample(&prompts).unwrap()[0]
            .iter()
            .any(|reply| reply.text.contains('e'))
    });
    assert_eq!(has_stop, [true, false]);
}
