//! What each turn and example adds to a policy's loss.

use coevo_backbone::Sequence;

use crate::{Batch, Example};

/// The settings of one step's updates.
#[derive(Clone, Copy)]
pub struct Objective {
    pub lr: f64,
    pub entropy: f64,
    pub kl: f64,
    pub epochs: usize,
    pub minibatches: usize,
    pub clip: [f64; 2],
    pub sequence_ratio: bool,
    pub divisor: Divisor,
}

impl Objective {
    /// One update, with nothing but its examples or advantages in the loss.
    pub fn plain(lr: f64) -> Self {
        Self {
            lr,
            entropy: 0.0,
            kl: 0.0,
            epochs: 1,
            minibatches: 1,
            clip: [0.2; 2],
            sequence_ratio: false,
            divisor: Divisor::Roles,
        }
    }
}

/// What a token's loss is divided by.
#[derive(Clone, Copy)]
pub enum Divisor {
    /// Its role's tokens times the roles, so that a talkative role cannot capture a shared policy.
    Roles,
    Tokens,
    /// Its turn's tokens times the turns.
    Turns,
    /// The sum over turns of `max_tokens`.
    MaxTokens,
}

/// What one role brings to its policy's step.
pub struct Lesson {
    pub role: String,
    pub turns: Option<Batch>,
    pub examples: Vec<Example>,
    /// Of the examples' mean loss per token.
    pub weight: f64,
}

/// One role's sequences in one update.
pub(crate) struct Share {
    /// The index of its lesson.
    pub lesson: usize,
    /// The turns and then the examples.
    pub sequences: Vec<Sequence>,
    pub turns: usize,
    /// The turns' log-probabilities before the step's first update, if they have been scored.
    pub start: Vec<Vec<f32>>,
}

/// The `index`th of `parts` runs of nearly equal length. Runs keep a prompt's samples together.
fn part<T>(all: &[T], index: usize, parts: usize) -> &[T] {
    &all[(all.len() * index).div_ceil(parts)..(all.len() * (index + 1)).div_ceil(parts)]
}

fn tokens<'a>(sequences: impl IntoIterator<Item = &'a Sequence>) -> usize {
    sequences
        .into_iter()
        .map(|sequence| sequence.tokens.len())
        .sum()
}

impl Objective {
    /// Minibatch `index`, with each sequence's weights set. Those that add nothing count in the
    /// divisors, but need no computing, and are left out.
    pub(crate) fn minibatch(&self, lessons: &[Lesson], index: usize) -> Vec<Share> {
        let turns = lessons.iter().map(|lesson| match &lesson.turns {
            Some(batch) => (
                part(&batch.sequences, index, self.minibatches),
                batch.max_tokens,
            ),
            None => (&[][..], 0),
        });
        let total = |count: fn(&[Sequence], usize) -> usize| {
            turns
                .clone()
                .map(|(own, most)| count(own, most))
                .sum::<usize>()
        };
        let total = total(match self.divisor {
            Divisor::Roles => |own, _| usize::from(!own.is_empty()),
            Divisor::Tokens => |own, _| tokens(own),
            Divisor::Turns => |own, _| own.len(),
            Divisor::MaxTokens => |own, most| own.len() * most,
        });
        let shares =
            lessons
                .iter()
                .zip(turns.clone())
                .enumerate()
                .map(|(number, (lesson, (own, _)))| {
                    let (mut sequences, own_tokens) = (Vec::new(), tokens(own));
                    for turn in own.iter().filter(|turn| {
                        [turn.loss.advantage.into(), self.entropy, self.kl] != [0.0; 3]
                    }) {
                        let divisor = total
                            * match self.divisor {
                                Divisor::Roles => own_tokens,
                                Divisor::Turns => turn.tokens.len(),
                                _ => 1,
                            };
                        let (mut turn, share) =
                            (turn.clone(), |weight: f64| (weight / divisor as f64) as f32);
                        let loss = &mut turn.loss;
                        (loss.advantage, loss.entropy, loss.kl) = (
                            share(loss.advantage.into()),
                            share(self.entropy),
                            share(self.kl),
                        );
                        loss.clip = self.clip.map(|bound| bound as f32);
                        sequences.push(turn);
                    }
                    let turns = sequences.len();
                    // With a ratio of 1, the surrogate of a constant advantage is the likelihood.
                    let examples = part(&lesson.examples, index, self.minibatches)
                        .iter()
                        .map(|example| &example.0);
                    let weight = lesson.weight / tokens(examples.clone()) as f64;
                    sequences.extend(examples.cloned());
                    sequences[turns..]
                        .iter_mut()
                        .for_each(|example| example.loss.advantage = weight as f32);
                    Share {
                        lesson: number,
                        sequences,
                        turns,
                        start: Vec::new(),
                    }
                });
        shares.filter(|share| !share.sequences.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use coevo_backbone::Loss;

    use super::*;

    fn lesson(lengths: &[usize], max_tokens: usize) -> Lesson {
        let turn = |&length: &usize| Sequence {
            prompt: [0].into(),
            tokens: vec![0; length],
            temperature: 1.0,
            min_tokens: 0,
            choices: None,
            kept: Vec::new(),
            loss: Loss {
                advantage: if length == 3 { 0.0 } else { 1.0 },
                ..Loss::default()
            },
        };
        let turns = Some(Batch {
            sequences: lengths.iter().map(turn).collect(),
            max_tokens,
        });
        Lesson {
            role: String::new(),
            turns,
            examples: Vec::new(),
            weight: 0.0,
        }
    }

    #[test]
    fn divisors_by_hand() {
        // The turn of 3 tokens has no advantage: it counts, and is left out.
        let lessons = [lesson(&[1, 3, 4], 5), lesson(&[2], 10)];
        for (divisor, minibatches, expected) in [
            (Divisor::Roles, 1, &[16.0, 16.0, 4.0][..]),
            (Divisor::Tokens, 1, &[10.0; 3]),
            (Divisor::Turns, 1, &[4.0, 16.0, 8.0]),
            (Divisor::MaxTokens, 1, &[25.0; 3]),
            (Divisor::Tokens, 2, &[6.0, 6.0]),
        ] {
            let shares = Objective {
                divisor,
                minibatches,
                ..Objective::plain(0.0)
            }
            .minibatch(&lessons, 0);
            let sequences = shares.iter().flat_map(|share| &share.sequences);
            assert_eq!(
                sequences
                    .map(|turn| turn.loss.advantage.recip().round())
                    .collect::<Vec<_>>(),
                expected
            );
        }
    }
}
