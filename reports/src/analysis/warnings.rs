//! Warnings that a reader must see before trusting a run's metrics.

use std::ops::RangeInclusive;
use std::path::Path;

use toml::Value;

use super::groups::Group;
use super::metrics::{describe_steps, training_windows};
use crate::load::{History, Run};
use crate::text::thousands;

/// The key of each per-role count of turns that went wrong, and what happened to those turns.
const TURN_PROBLEMS: [(&str, &str); 6] = [
    ("failed", "ended in a crash, a time-out or a full context"),
    ("undecided", "gave a verdict that could not be read"),
    ("unread", "named no choice, or left a `let` as `none`"),
    ("withheld", "had the reply withheld by the server's filter"),
    ("refused", "ended in a refusal"),
    ("unscored", "had no reward, and so no part in its mean"),
];

/// Sentences without their full stop. If there are several runs, each starts with its run's label.
pub fn warnings(groups: &[Group]) -> Vec<String> {
    let runs: Vec<_> = groups.iter().flat_map(|group| &group.runs).collect();
    let mut warnings = Vec::new();
    for run in &runs {
        let label = (runs.len() > 1).then_some(run.label.as_str());
        let prefix = label.map_or(String::new(), |label| format!("{label}: "));
        for role in run.scenario.roles.keys() {
            let problems = TURN_PROBLEMS
                .iter()
                .filter_map(|(key, what)| problem_turns(&run.history, role, key, what));
            for warning in cut_off_replies(run, role).into_iter().chain(problems) {
                warnings.push(format!("{prefix}{warning}"));
            }
        }
        let folder = Path::new(label.unwrap_or_default());
        warnings.extend(run.corruption.messages(folder));
    }
    for group in groups {
        let lacks_hashes = group.scenario().has_programs() && !group.runs[0].has_program_hashes();
        if group.runs.len() > 1 && lacks_hashes {
            warnings.push(format!(
                "{}: no hash of their programs was recorded, so an edit between these seeds would not show",
                group.name
            ));
        }
    }
    warnings
}

/// Warns if `max_tokens` cut off over half of a role's replies. Replies often grow in training, so
/// the last steps are checked as well as the whole run.
fn cut_off_replies(run: &Run, role: &str) -> Option<String> {
    let max_tokens = run.scenario.value(&["roles", role, "max_tokens"]);
    let min_tokens = run.scenario.value(&["roles", role, "min_tokens"]);
    // Replies of a fixed length are meant to be cut off.
    if max_tokens.is_some() && max_tokens == min_tokens {
        return None;
    }
    let (share, period) = match cut_off_majority(&run.history, role, 0..=u64::MAX) {
        Some(share) => (share, "training".to_owned()),
        None => {
            let [_, late] = training_windows(&run.history);
            let late = late?;
            let period = describe_steps(&late);
            (cut_off_majority(&run.history, role, late)?, period)
        }
    };
    let share = percent(share);
    let limit = max_tokens.and_then(Value::as_integer);
    let limit = limit.map_or(String::new(), |limit| format!(" = {limit}"));
    let has_calls = run.history.series(&format!("{role}/calls")).is_some();
    let others = if has_calls {
        ", by `calls` or by the context"
    } else {
        ""
    };
    Some(format!(
        "{share} of the replies of `{role}` in {period} were cut off by `max_tokens{limit}`{others}, so rewards saw only their start"
    ))
}

/// The share of the role's replies in these steps that were cut off, if that is over half.
fn cut_off_majority(history: &History, role: &str, steps: RangeInclusive<u64>) -> Option<f64> {
    let shares = history.series(&format!("{role}/cut_off"))?.range(steps);
    // Each step is weighted by its number of turns, unless some step lacks that number.
    let turns_key = format!("{role}/turns");
    let turns: Option<Vec<f64>> = shares
        .clone()
        .map(|(&step, _)| history.value(&turns_key, step))
        .collect();
    let weights = turns.unwrap_or_else(|| vec![1.0; shares.clone().count()]);
    let all: f64 = weights.iter().sum();
    let weighted = weights.iter().zip(shares);
    let cut: f64 = weighted.map(|(weight, (_, share))| weight * share).sum();
    (cut > all / 2.0).then(|| cut / all)
}

/// Warns if any of a role's turns were counted under `key`, and says `what` happened to them.
fn problem_turns(history: &History, role: &str, key: &str, what: &str) -> Option<String> {
    let total = |key: &str| history.total(&[&format!("{role}/{key}")]);
    let series = |key: &str| history.series(&format!("{role}/{key}"));
    let affected = total(key).filter(|&count| count > 0.0)?;
    // An unreadable verdict is counted under both keys, and one warning is enough.
    if key == "unread" && total("undecided") >= Some(affected) {
        return None;
    }
    // A run that an earlier version of coevo started has no count of turns for its first steps.
    let knows_turns = series("turns")
        .zip(series(key))
        .is_some_and(|(turns, counts)| counts.keys().all(|step| turns.contains_key(step)));
    let out_of = match total("turns").filter(|&turns| knows_turns && turns >= affected) {
        Some(turns) => format!("{} ({})", thousands(turns), percent(affected / turns)),
        None => "the".to_owned(),
    };
    let affected = thousands(affected);
    Some(format!(
        "{affected} of {out_of} training turns of `{role}` {what}"
    ))
}

/// A whole percentage that is never rounded to 0% or 100%.
fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent < 1.0 => "under 1%".to_owned(),
        percent if percent > 99.0 && percent < 100.0 => "over 99%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}
