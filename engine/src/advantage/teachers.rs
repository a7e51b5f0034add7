//! Teachers score a reply's tokens, and so change their advantages.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_agents::{Chat, ChatMessage, Model, PolicyRef, Registry, Sample, Sequence};
use coevo_language::{Scenario, Teacher, Turn};

use super::terms::TurnAdvantages;
use super::tokens::{TokenAdvantages, TurnIndex};
use crate::metrics::Means;
use crate::rollout::Trajectory;
use crate::setup::to_messages;
use crate::{Error, Result};

/// The bounds on the ratio of probabilities in `reweight`, which are SERL's.
const RATIO_BOUNDS: [f64; 2] = [0.8, 1.2];

struct TaughtTurn<'a> {
    index: TurnIndex,
    turn: &'a Turn,
    teacher: &'a Teacher,
    student: &'a str,
    samples: &'a [Sample],
    advantage: f64,
}

/// Adds `ROLE/teacher_kl` to `means`.
pub(super) async fn apply(
    scenario: &Scenario,
    registry: &Registry,
    trajectories: &[Trajectory],
    advantages: &TurnAdvantages,
    tokens: &mut TokenAdvantages,
    means: &mut Means,
) -> Result<()> {
    for (policy, turns) in by_teacher(trajectories, advantages) {
        let model = registry.model(policy)?;
        let mut sequences = Vec::new();
        let mut compatible = Vec::new();
        for taught in &turns {
            let fail = |error| Error::at(scenario, &["turns", &taught.turn.id, "teacher"], error);
            if !compatible.contains(&taught.student) {
                if !registry
                    .model(taught.student)?
                    .shares_tokenizer_with(&model)
                {
                    let cause =
                        format!("`{policy}` has another tokenizer than `{}`", taught.student);
                    return Err(fail(coevo_agents::Error::Input(cause)));
                }
                compatible.push(taught.student);
            }
            for sample in taught.samples {
                sequences.push(to_score(taught, sample, &model).map_err(fail)?);
            }
        }
        let mut scores = registry
            .score(&PolicyRef::latest(policy), &sequences)
            .await?
            .into_iter();
        for taught in turns {
            let mut advantages = tokens
                .entry(taught.index, taught.advantage, taught.samples)
                .iter_mut();
            for (sample, scores) in taught.samples.iter().zip(&mut scores) {
                let affected = taught.teacher.affects(token_texts(sample, &model));
                let gaps = scores
                    .iter()
                    .zip(&sample.logprobs)
                    .map(|(teacher, own)| f64::from(teacher - own));
                means.add(
                    format!("{}/teacher_kl", taught.turn.role),
                    -gaps.clone().sum::<f64>(),
                    scores.len(),
                );
                for (position, (gap, advantage)) in gaps.zip(&mut advantages).enumerate() {
                    if affected.as_ref().is_none_or(|affected| affected[position]) {
                        *advantage = taught_advantage(
                            *advantage,
                            gap,
                            taught.teacher.distil,
                            taught.teacher.reweight,
                        );
                    }
                }
            }
        }
    }
    Ok(())
}

/// The trainable turns that have a teacher, by its policy.
fn by_teacher<'a>(
    trajectories: &'a [Trajectory],
    advantages: &TurnAdvantages,
) -> BTreeMap<&'a str, Vec<TaughtTurn<'a>>> {
    let mut turns = BTreeMap::<_, Vec<_>>::new();
    for (episode, trajectory) in trajectories.iter().enumerate() {
        for (node, turn) in trajectory.outcome.turns.iter().enumerate() {
            if let Some(teacher) = &turn.teacher
                && let Some(advantage) = advantages[episode][node]
                && let Some(student) = &trajectory.player(turn).policy
            {
                let policy = teacher.policy.as_deref().unwrap_or(&student.name);
                turns.entry(policy).or_default().push(TaughtTurn {
                    index: (episode, node),
                    turn,
                    teacher,
                    student: &student.name,
                    samples: trajectory.samples(turn),
                    advantage,
                });
            }
        }
    }
    turns
}

/// The teacher reads the same ids, at the same temperature and among the same candidates.
fn to_score(taught: &TaughtTurn, sample: &Sample, model: &Model) -> coevo_agents::Result<Sequence> {
    let mut sequence = sample.to_scored();
    if let Some(prompt) = &taught.teacher.prompt {
        let mut messages = to_messages(&taught.turn.messages);
        messages.pop();
        messages.push(ChatMessage::new("user", prompt.clone()));
        let chat = Chat {
            messages,
            choices: None,
            tools: None,
        };
        sequence.prompt = Arc::clone(&chat.encode(model, sample.tokens.len())?.ids);
    }
    Ok(sequence)
}

fn token_texts(sample: &Sample, model: &Model) -> impl Iterator<Item = String> {
    sample.tokens.iter().map(|&token| model.token_text(token))
}

/// `gap` is the teacher's log-probability minus the policy's.
fn taught_advantage(advantage: f64, gap: f64, distil: f64, reweight: f64) -> f64 {
    let ratio = (advantage.signum() * gap)
        .exp()
        .clamp(RATIO_BOUNDS[0], RATIO_BOUNDS[1]);
    advantage * (1.0 - reweight + reweight * ratio) + distil * gap
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_the_teacher_prefers_gains_more_and_loses_less() {
        let gap = (0.6f64 / 0.4).ln();
        for (advantage, distil, reweight, expected) in [
            (1.0, 0.0, 0.5, 1.1),
            (-1.0, 0.0, 0.5, -0.9),
            (0.0, 0.0, 1.0, 0.0),
            (1.0, 2.0, 0.0, 1.810930),
        ] {
            assert!((taught_advantage(advantage, gap, distil, reweight) - expected).abs() < 1e-6);
        }
    }
}
