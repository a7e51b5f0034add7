//! Gives each waiting reply its next token.

use rand::RngExt;

use super::generation::Generation;
use crate::kernels::{Draw, Kernels, Logits};
use crate::transformer::LogitsRow;
use crate::{Error, Result};

/// Adds one token to every reader of `rows`. The readers are indices into `generations`.
pub(super) fn draw_tokens<K: Kernels>(
    kernels: &K,
    logits: Logits<K::Tensor>,
    rows: &[LogitsRow<usize>],
    generations: &mut [Generation],
) -> Result<()> {
    let readers = rows.iter().enumerate();
    let readers =
        readers.flat_map(|(row, each)| each.readers.iter().map(move |&index| (row, index)));
    let mut draws = Vec::new();
    for (row, index) in readers.clone() {
        let generation = &mut generations[index];
        let sampling = &generation.request.sampling;
        let point = generation.rng.random();
        let draw = match (generation.given, sampling.truncation) {
            (Some(tokens), _) => Draw::Given(tokens[generation.drawn]),
            _ if sampling.temperature == 0.0 => Draw::Greedy,
            (_, Some(truncation)) => Draw::Truncated(generation.rng.random(), truncation),
            (_, None) => Draw::Random(point),
        };
        generation.drawn += 1;
        draws.push((row, draw));
    }
    for ((_, index), drawn) in readers.zip(kernels.draw(logits, &draws)?) {
        if drawn.logprob.is_nan() {
            let cause = "the model's probabilities are not numbers; try a lower `lr`";
            return Err(Error::Failure(cause.to_owned()));
        }
        let reply = &mut generations[index].reply;
        reply.tokens.push(drawn.token);
        reply.logprobs.push(drawn.logprob);
        reply.entropy += drawn.entropy;
        reply.candidates.extend(drawn.candidates);
    }
    Ok(())
}
