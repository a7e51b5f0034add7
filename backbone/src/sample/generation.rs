//! One reply while it is being generated, and the rules for when it ends.

use std::borrow::Cow;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::choices::next_token_support;
use super::request::{Reply, SampleRequest};
use crate::kernels::{Distribution, Draw};
use crate::model::Model;
use crate::{Error, Result};

pub(crate) struct Generation<'a> {
    pub request: &'a SampleRequest,
    /// Where the request stands in the caller's list.
    pub request_index: usize,
    /// Where its variant stands in the sampler's list.
    pub variant_index: usize,
    /// Each reply has its own random stream, so that it does not depend on the rest of the batch.
    rng: ChaCha8Rng,
    pub reply: Reply,
    /// How many tokens have been asked for. A given reply asks for several before it gets any.
    drawn: usize,
    /// The length at which the reply ends or is paused.
    last_length: usize,
    /// The node whose output gives the next token. A given reply has one for each of its tokens,
    /// because they are all computed with the prompt.
    pub nodes: Vec<usize>,
    /// The tokens of a given reply.
    pub given: Option<&'a [u32]>,
}

impl<'a> Generation<'a> {
    pub fn new(
        request: &'a SampleRequest,
        request_index: usize,
        variant_index: usize,
        sample: usize,
    ) -> Self {
        let streaming = request.streaming.as_ref();
        let reply = streaming.map_or_else(Reply::default, |each| each.started[sample].clone());
        let pause = streaming.map_or(usize::MAX, |each| reply.tokens.len() + each.tokens);
        let mut generation = Self {
            request,
            request_index,
            variant_index,
            rng: ChaCha8Rng::from_seed(request.seeds[sample]),
            reply: Reply {
                is_paused: false,
                ..reply
            },
            last_length: request.max_tokens().min(pause),
            drawn: 0,
            nodes: Vec::new(),
            given: request.given.get(sample).map(|tokens| &tokens[..]),
        };
        // A reply that was paused goes on from the same point of its random stream.
        for _ in 0..generation.reply.tokens.len() {
            generation.next_draw();
        }
        generation
    }

    /// How the next token is to be chosen.
    pub fn next_draw(&mut self) -> Draw {
        let sampling = &self.request.sampling;
        let point = self.rng.random();
        self.drawn += 1;
        match (self.given, sampling.truncation) {
            (Some(tokens), _) => Draw::Given(tokens[self.drawn - 1]),
            _ if sampling.temperature == 0.0 => Draw::Greedy,
            (_, Some(truncation)) => Draw::Truncated(self.rng.random(), truncation),
            (_, None) => Draw::Random(point),
        }
    }

    /// The tokens to compute at the start, and how many of the last of them predict a token.
    pub fn input(&self) -> (Cow<'a, [u32]>, usize) {
        let prompt = &self.request.ids[..];
        match self.given {
            Some([known @ .., _]) => ([prompt, known].concat().into(), known.len() + 1),
            _ if self.reply.tokens.is_empty() => (prompt.into(), 1),
            _ => ([prompt, &self.reply.tokens].concat().into(), 1),
        }
    }

    /// The most slots of the KV cache that it can still need. A reply's last token needs none, because
    /// it is never fed back in.
    pub fn slots_to_come(&self) -> usize {
        match self.given {
            Some(_) => 0,
            None => self.last_length - 1 - self.reply.tokens.len(),
        }
    }

    /// The distribution of the token that the `output`th of its nodes predicts.
    pub fn distribution(&self, output: usize) -> Distribution {
        let tokens = match self.given {
            Some(given) => &given[..output],
            None => &self.reply.tokens,
        };
        let params = &self.request.sampling;
        let choices = self.request.choices.as_deref();
        Distribution {
            // The likeliest token is the same at any temperature, so greedy decoding uses 1.
            temperature: if params.temperature > 0.0 {
                params.temperature
            } else {
                1.0
            },
            support: next_token_support(tokens, params.min_tokens, choices),
        }
    }

    /// Is called after each draw. Returns the token just drawn if the reply goes on after it.
    /// Otherwise it fills in the rest of the reply, and returns `None`.
    pub fn advance(&mut self, model: &Model) -> Result<Option<u32>> {
        if self.given.is_some() {
            return Ok(None);
        }
        let params = &self.request.sampling;
        let reply = &mut self.reply;
        let length = reply.tokens.len();
        let last = reply.tokens[length - 1];
        if let Some(choices) = &self.request.choices {
            let Some(index) = choices.unique_match(&reply.tokens) else {
                return Ok(Some(last));
            };
            reply.tokens.clone_from(&choices.tokens()[index]);
            reply.text.clone_from(&choices.texts[index]);
            reply.logprobs.resize(reply.tokens.len(), 0.0);
            return Ok(None);
        }

        let is_eos = model.eos_ids.contains(&last);
        let must_end = is_eos || length >= params.max_tokens;
        let must_pause = length >= self.last_length;
        if !must_end && !must_pause && params.stop.is_empty() && model.stop_strings.is_empty() {
            return Ok(Some(last));
        }
        // An incomplete character decodes as U+FFFD, so it counts as new once it is complete.
        let old_length = reply
            .text
            .trim_end_matches(char::REPLACEMENT_CHARACTER)
            .len();
        let without_eos = &reply.tokens[..length - usize::from(is_eos)];
        reply.text = model.chat.decode(without_eos).map_err(Error::Failure)?;
        let stops = params.stop.iter().chain(&model.stop_strings);
        let first_stop = stops
            .filter_map(|stop| find_new(&reply.text, old_length, stop))
            .min();
        match first_stop.filter(|_| length >= params.min_tokens) {
            Some(start) => reply.text.truncate(start),
            None if must_end => reply.cut_off = !is_eos,
            None if must_pause => reply.is_paused = true,
            None => return Ok(Some(last)),
        }
        if !reply.is_paused && model.chat.is_plain {
            // The space before the reply and the line breaks after it belong to the template.
            reply.text = reply.text.trim().to_owned();
        }
        Ok(None)
    }
}

/// The start of the first occurrence of `stop` that ends after the first `old_length` bytes.
fn find_new(text: &str, old_length: usize, stop: &str) -> Option<usize> {
    let earliest = (old_length + 1).saturating_sub(stop.len()).min(text.len());
    let from = text.ceil_char_boundary(earliest);
    text[from..].find(stop).map(|offset| from + offset)
}
