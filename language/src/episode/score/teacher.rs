//! What a turn's teacher is to be asked. The engine has it score the tokens.

use std::sync::Arc;

use regex::Regex;

use crate::episode::eval::{Attempt, Scope};
use crate::expr::is_missing;
use crate::scenario::names::Bound;
use crate::scenario::{Scenario, TeacherRule, check_teacher};

/// The teacher of one reply.
#[derive(Clone, Debug)]
pub struct Teacher {
    /// `None` for the policy that replied.
    pub policy: Option<String>,
    /// What takes the place of the turn's last message.
    pub prompt: Option<String>,
    /// The weight of the difference of log-probabilities that is added to a token's advantage.
    pub distil: f64,
    /// The share of a token's advantage that the ratio of probabilities scales.
    pub reweight: f64,
    span: Option<Arc<Regex>>,
}

impl Teacher {
    /// Whether the teacher affects each token of a reply, given the tokens' texts.
    pub fn affects(&self, tokens: impl Iterator<Item = String>) -> Option<Vec<bool>> {
        let span = self.span.as_ref()?;
        let mut text = String::new();
        let ranges = Vec::from_iter(tokens.map(|token| {
            text += &token;
            text.len() - token.len()..text.len()
        }));
        let mut is_matched = vec![false; text.len()];
        span.find_iter(&text)
            .for_each(|found| is_matched[found.range()].fill(true));
        Some(
            ranges
                .into_iter()
                .map(|range| is_matched[range].contains(&true))
                .collect(),
        )
    }
}

/// `None` if it would have no effect, or if one of its templates needs a reply that is missing.
pub(super) fn evaluate(
    rule: &TeacherRule,
    scope: &Scope,
    scenario: &Scenario,
) -> Attempt<Option<Teacher>> {
    let weight = |bound: &Option<Bound>, max: f64, cause: &str| match bound {
        Some(bound) => match scope.number(bound)?.unwrap_or(0.0) {
            weight if (0.0..=max).contains(&weight) => Ok(weight),
            weight => Err(scope.fail(bound, format!("it is {weight}, and must be {cause}"))),
        },
        None => Ok(0.0),
    };
    let distil = weight(&rule.distil, f64::MAX, "0 or more")?;
    let reweight = weight(&rule.reweight, 1.0, "from 0 to 1")?;
    if distil == 0.0 && reweight == 0.0 {
        return Ok(None);
    }
    let render = |bound: &Option<Bound>| {
        bound
            .as_ref()
            .map(|bound| scope.evaluate(bound))
            .transpose()
    };
    let texts = [render(&rule.policy)?, render(&rule.prompt)?];
    if texts.iter().flatten().any(is_missing) {
        return Ok(None);
    }
    let [policy, prompt] = texts.map(|text| text.map(|text| text.to_string()));
    if let Some((name, bound)) = policy.as_ref().zip(rule.policy.as_ref()) {
        check_teacher(name, &scenario.policies).map_err(|cause| scope.fail(bound, cause))?;
    }
    Ok(Some(Teacher {
        policy,
        prompt,
        distil,
        reweight,
        span: rule.span.clone(),
    }))
}
