//! Gives each waiting reply its next token.

use super::generation::Generation;
use crate::kernels::{DeviceTensor, Distribution, Drawn, Kernels, Logits, Support};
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
    let mut copies = Vec::new();
    for (row, index) in readers.clone() {
        let generation = &mut generations[index];
        draws.push((row, generation.next_draw()));
        let streaming = generation.request.streaming.as_ref();
        let count = streaming.map_or(0, |streaming| streaming.top_logprobs);
        // Drawing may overwrite the logits.
        copies.push(
            (count > 0)
                .then(|| RowCopy::of(&logits, row, count))
                .transpose()?,
        );
    }
    for (((_, index), drawn), copy) in readers.zip(kernels.draw(logits, &draws)?).zip(copies) {
        if drawn.logprob.is_nan() {
            let cause = "the model's probabilities are not numbers; try a lower `lr`";
            return Err(Error::Failure(cause.to_owned()));
        }
        let reply = &mut generations[index].reply;
        reply
            .top_logprobs
            .extend(copy.map(|copy| copy.top_logprobs(&drawn)));
        reply.tokens.push(drawn.token);
        reply.logprobs.push(drawn.logprob);
        reply.entropy += drawn.entropy;
        reply.candidates.extend(drawn.candidates);
    }
    Ok(())
}

/// A row of logits on the host, for a reply that lists the likeliest tokens.
struct RowCopy<'a> {
    logits: Vec<f32>,
    distribution: Distribution,
    eos_ids: &'a [u32],
    count: usize,
}

impl<'a> RowCopy<'a> {
    fn of(logits: &Logits<'a, impl DeviceTensor>, row: usize, count: usize) -> Result<Self> {
        let values = logits.values.row_range(row..row + 1)?.to_host()?;
        Ok(Self {
            logits: values.flatten_all()?.to_vec1()?,
            distribution: logits.rows[row].clone(),
            eos_ids: logits.eos_ids,
            count,
        })
    }

    /// Under the distribution that `drawn` came from, whose normalizer follows from its log-probability.
    fn top_logprobs(&self, drawn: &Drawn) -> Vec<(u32, f32)> {
        let mut tokens = match (&drawn.candidates, &self.distribution.support) {
            (Some(tokens), _) | (_, Support::Only(tokens)) => tokens.to_vec(),
            (_, support) => (0..self.logits.len() as u32)
                .filter(|token| *support == Support::All || !self.eos_ids.contains(token))
                .collect(),
        };
        let logit = |token: u32| self.logits[token as usize];
        let likeliest_first = |a: &u32, b: &u32| logit(*b).total_cmp(&logit(*a)).then(a.cmp(b));
        if tokens.len() > self.count {
            tokens.select_nth_unstable_by(self.count, likeliest_first);
            tokens.truncate(self.count);
        }
        tokens.sort_by(likeliest_first);
        let gap = |token| (logit(token) - logit(drawn.token)) / self.distribution.temperature;
        let with_logprob = |token| (token, drawn.logprob + gap(token));
        tokens.into_iter().map(with_logprob).collect()
    }
}
