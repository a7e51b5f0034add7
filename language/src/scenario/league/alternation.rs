//! `[league.alternate]`, under which one side learns at a time.

use super::sides::{self, Side};
use crate::config::{AlternateConfig, Cursor, forbid};
use crate::error::Error;
use crate::scenario::scalar_expr::ScalarExpr;

/// When the sides take over from each other as the learner.
#[derive(Clone, Debug, PartialEq)]
pub struct Alternation {
    /// The side that starts.
    pub first: usize,
    /// For each side, the one that takes over from it.
    pub next: Vec<usize>,
    /// The most steps that a side learns for.
    pub every: Option<u64>,
    /// For each side, a condition on the metrics. When it holds, the next side starts learning.
    pub until: Vec<Option<ScalarExpr>>,
    /// How many of the side's latest learning steps those metrics are averaged over.
    pub window: usize,
}

/// Returns `None` if only one of two sides can learn, since it then has nobody to hand over to.
pub(super) fn compile(
    config: &AlternateConfig,
    sides: &[Side],
    can_learn: &[bool],
    metrics: &[&str],
) -> Result<Option<Alternation>, Error> {
    let names = sides::names(sides);
    let mut learners = Vec::from_iter((0..sides.len()).filter(|&side| can_learn[side]));
    let has_one_learner = learners.len() == 1;
    if has_one_learner && sides.len() > 2 {
        let cause = format!(
            "only side `{}` can learn, so there are no turns to take",
            names[learners[0]]
        );
        return Err(config.first.error(cause));
    }
    if learners.len() < 2 {
        learners = (0..sides.len()).collect();
    }
    let require_learner = |side: usize, key: &Cursor| {
        let name = names[side];
        let cause = format!("side `{name}` is scripted, frozen or greedy, so it never learns");
        learners
            .contains(&side)
            .then_some(())
            .ok_or(key.error(cause))
    };
    let first = config.first.or(names[learners[0]]).choice("side", &names)?;
    require_learner(first, &config.first)?;
    let every = config.every.optional()?;
    config.until.check_keys_among(&names)?;
    let mut until = vec![None; sides.len()];
    for (side, name) in names.iter().enumerate() {
        let key = config.until.entry(name).labeled("until");
        if let Some(formula) = key.optional()? {
            require_learner(side, &key)?;
            until[side] = Some(ScalarExpr::over(metrics, formula)?);
        }
    }
    if every.is_none() && until[first].is_none() {
        let side = names[first];
        let cause = format!("side `{side}` would learn for ever: give `every` or `until`");
        return Err(config.first.error(cause));
    }
    let window = if until.iter().any(Option::is_some) {
        // A window that is longer than `every` would never fill.
        let most = every.unwrap_or(u64::MAX).min(AlternateConfig::MAX_WINDOW);
        if !config.window.is_set() {
            config
                .window
                .or(config.window.unrecorded().get()?.min(most));
        }
        config.window.integer_up_to(most)? as usize
    } else {
        forbid(&[&config.window], "there is no `until`")?;
        1
    };
    let next = |side| {
        *learners
            .iter()
            .find(|&&next| next > side)
            .unwrap_or(&learners[0])
    };
    Ok((!has_one_learner).then(|| Alternation {
        first,
        next: (0..sides.len()).map(next).collect(),
        every,
        until,
        window,
    }))
}
