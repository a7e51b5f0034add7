//! Generalized advantage estimation from a critic's values, and what the critic is then trained on.
//!
//! A *step* is a token of the role's own, or a whole turn. What others say in between is only context.
//! A turn's reward falls on its last step. There is no discount within a turn.

use std::collections::BTreeMap;

use coevo_agents::{Chat, ChatMessage, Model, PolicyRef, Registry, Sample, Sequence, TurnBatch};
use coevo_language::{AdvantageInput, Critic, CriticInput, Scenario};

use super::groups::variance;
use super::terms::{EPS, TurnAdvantages};
use super::tokens::{TokenAdvantages, TurnIndex};
use crate::metrics::Means;
use crate::rollout::Trajectory;
use crate::{Error, Result};

/// Replies with their returns, for a critic to learn from.
pub(crate) struct CriticBatch {
    pub policy: String,
    pub role: String,
    pub turns: TurnBatch,
}

/// One turn's part in one term.
struct Estimate<'a> {
    input: &'a AdvantageInput,
    critic: &'a CriticInput,
    sequences: Vec<Sequence>,
    /// Before each of its steps. A turn that is not trainable has none, and passes on what follows it.
    values: Vec<f64>,
    advantages: Vec<f64>,
    /// Its reward and the discounted rewards after it.
    total_return: f64,
    /// The λ-return at its first step, which is what the step before it is estimated from.
    lookahead: f64,
}

/// Adds every critic's term to the tokens' advantages, and its `explained_variance` to `means`.
pub(super) async fn apply(
    scenario: &Scenario,
    registry: &Registry,
    trajectories: &[Trajectory],
    advantages: &TurnAdvantages,
    tokens: &mut TokenAdvantages,
    means: &mut Means,
) -> Result<Vec<CriticBatch>> {
    let mut batches = Vec::new();
    for (index, term) in scenario.terms.iter().enumerate() {
        let Some(critic) = &term.critic else { continue };
        let model = registry.model(&critic.policy)?;
        let mut estimates = collect(index, critic, &model, trajectories, advantages)
            .map_err(|error| Error::at(scenario, &["roles", &term.role, "advantage"], error))?;
        let sequences = Vec::from_iter(estimates.values().flat_map(|each| each.sequences.clone()));
        let mut scores = registry
            .score(&PolicyRef::latest(&critic.policy), &sequences)
            .await?
            .into_iter();
        for estimate in estimates.values_mut() {
            let own = scores.by_ref().take(estimate.sequences.len());
            estimate.values = own.flatten().map(f64::from).collect();
        }
        propagate(&mut estimates);
        if term.scaled {
            standardize(&mut estimates);
        }
        if let Some(share) = explained_variance(&estimates) {
            means.add(format!("{}/explained_variance", critic.policy), share, 1);
        }

        let mut turns = TurnBatch::default();
        for ((episode, node), estimate) in estimates {
            let Some(advantage) = advantages[episode][node] else {
                continue;
            };
            let trajectory = &trajectories[episode];
            let turn = &trajectory.outcome.turns[node];
            let samples = trajectory.samples(turn);
            // A turn's one advantage goes to each of its tokens.
            let own = estimate.advantages.iter().cycle();
            for (token, own) in tokens
                .entry((episode, node), advantage, samples)
                .iter_mut()
                .zip(own)
            {
                *token += estimate.input.weight * own;
            }
            // An exploiter borrows the critic, which goes on describing the role's own policy.
            if trajectory.player(turn).member.entrant.is_none() {
                for sequence in estimate.sequences {
                    turns.push_for_critic(sequence, estimate.total_return);
                }
            }
        }
        batches.push(CriticBatch {
            policy: critic.policy.clone(),
            role: term.role.clone(),
            turns,
        });
    }
    Ok(batches)
}

fn collect<'a>(
    term: usize,
    settings: &Critic,
    model: &Model,
    trajectories: &'a [Trajectory],
    advantages: &TurnAdvantages,
) -> coevo_agents::Result<BTreeMap<TurnIndex, Estimate<'a>>> {
    let mut estimates = BTreeMap::new();
    for (episode, trajectory) in trajectories.iter().enumerate() {
        for (node, turn) in trajectory.outcome.turns.iter().enumerate() {
            if let Some(input) = turn
                .advantage_inputs
                .iter()
                .find(|input| input.term == term)
                && let Some(critic) = &input.critic
            {
                let samples =
                    advantages[episode][node].map_or(&[][..], |_| trajectory.samples(turn));
                let estimate = Estimate {
                    input,
                    critic,
                    sequences: to_value(samples, settings, critic, model)?,
                    values: Vec::new(),
                    advantages: Vec::new(),
                    total_return: 0.0,
                    lookahead: 0.0,
                };
                estimates.insert((episode, node), estimate);
            }
        }
    }
    Ok(estimates)
}

/// What the critic reads. It gives a value before each token.
fn to_value(
    samples: &[Sample],
    settings: &Critic,
    input: &CriticInput,
    model: &Model,
) -> coevo_agents::Result<Vec<Sequence>> {
    // With choices, the tokens that were certain would get no value.
    let unrestricted = |sample: &Sample| Sequence {
        choices: None,
        ..sample.to_scored()
    };
    if settings.per_token {
        return Ok(samples.iter().map(unrestricted).collect());
    }
    let Some(mut first) = samples.first().map(unrestricted) else {
        return Ok(Vec::new());
    };
    first.tokens.truncate(1);
    if let Some(text) = &input.sees {
        let messages = vec![ChatMessage::new("user", text.clone())];
        first.prompt = Chat {
            messages,
            choices: None,
            tools: None,
        }
        .encode(model, 1)?
        .ids;
    }
    Ok(vec![first])
}

/// Works from the last turn to the first, since a turn's next ones come after it in its episode.
fn propagate(estimates: &mut BTreeMap<TurnIndex, Estimate>) {
    for (episode, node) in Vec::from_iter(estimates.keys().rev().copied()) {
        let Estimate { input, critic, .. } = estimates[&(episode, node)];
        let with_next = |figure: fn(&Estimate) -> f64| {
            let next = critic
                .next
                .iter()
                .map(|&(next, weight)| weight * figure(&estimates[&(episode, next)]));
            input.value + next.sum::<f64>()
        };
        let (total_return, end) = (
            with_next(|next| next.total_return),
            with_next(|next| next.lookahead),
        );
        estimates.entry((episode, node)).and_modify(|own| {
            own.total_return = total_return;
            (own.advantages, own.lookahead) = gae(&own.values, end, critic.lambda);
        });
    }
}

/// The advantage of each step of a turn, and its lookahead. `end` is its reward plus the discounted
/// lookahead of what follows. As `A = δ + γλA'` is `r + γ(V' + λA') - V`, that is all that a step needs.
fn gae(values: &[f64], end: f64, lambda: f64) -> (Vec<f64>, f64) {
    let mut lookahead = end;
    let mut advantages = vec![0.0; values.len()];
    for (advantage, value) in advantages.iter_mut().zip(values).rev() {
        *advantage = lookahead - value;
        lookahead = value + lambda * *advantage;
    }
    (advantages, lookahead)
}

fn standardize(estimates: &mut BTreeMap<TurnIndex, Estimate>) {
    let all = Vec::from_iter(
        estimates
            .values()
            .flat_map(|each| each.advantages.iter().copied()),
    );
    let (mean, deviation) = (
        all.iter().sum::<f64>() / all.len() as f64,
        variance(&all).sqrt(),
    );
    for advantage in estimates.values_mut().flat_map(|each| &mut each.advantages) {
        *advantage = (*advantage - mean) / (deviation + EPS);
    }
}

/// `1 - Var(return - value) / Var(return)` over the steps, unless all the returns are equal.
fn explained_variance(estimates: &BTreeMap<TurnIndex, Estimate>) -> Option<f64> {
    let steps = estimates.values().flat_map(|each| {
        let total = each.total_return;
        each.values.iter().map(move |value| (total, total - value))
    });
    let (returns, errors): (Vec<_>, Vec<_>) = steps.unzip();
    let (returns, errors) = (variance(&returns), variance(&errors));
    (returns > EPS * EPS).then(|| 1.0 - errors / returns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advantages_by_hand_wherever_a_turn_ends() {
        let values = [0.5, 0.6, 0.8];
        for split in 0..=3 {
            let (later, lookahead) = gae(&values[split..], 1.0, 0.5);
            let found = [gae(&values[..split], lookahead, 0.5).0, later].concat();
            for (found, expected) in found.into_iter().zip([0.25, 0.3, 0.2]) {
                assert!((found - expected).abs() < 1e-12);
            }
        }
    }
}
