//! `[league.alternate]`, under which one side learns at a time.

use super::sides::{self, Side};
use crate::config::{AlternateConfig, forbid};
use crate::error::Error;
use crate::scenario::scalar_expr::ScalarExpr;

/// When the sides take over from each other as the learner.
#[derive(Clone, Debug, PartialEq)]
pub struct Alternation {
    /// The side that starts.
    pub first: usize,
    /// The most steps that a side learns for.
    pub every: Option<u64>,
    /// For each side, a condition on the metrics. When it holds, the other side starts learning.
    pub until: [Option<ScalarExpr>; 2],
    /// How many of the side's latest learning steps those metrics are averaged over.
    pub window: usize,
}

pub(super) fn compile(
    config: &AlternateConfig,
    sides: &[Side; 2],
    metrics: &[&str],
) -> Result<Alternation, Error> {
    let names = sides::names(sides);
    let first = config.first.or(names[0]).choice("side", &names)?;
    let every = config.every.optional()?;
    config.until.check_keys_among(&names)?;
    let test = |side| {
        let formula = config.until.entry(side).labeled("until").optional()?;
        formula
            .map(|formula| ScalarExpr::over(metrics, formula))
            .transpose()
    };
    let until = [test(names[0])?, test(names[1])?];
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
    Ok(Alternation {
        first,
        every,
        until,
        window,
    })
}
