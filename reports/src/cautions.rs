//! What a reader must know before trusting a run's figures.

use std::ops::RangeInclusive;
use std::path::Path;

use toml::Value;

use crate::figures::{steps, training_spans};
use crate::groups::Group;
use crate::run::Run;
use crate::text::count;

/// The key of each count of turns, and what befell them.
const COUNTS: [[&str; 2]; 5] = [
    ["undecided", "gave a verdict that could not be read"],
    ["unread", "named no choice, or left a `let` as `none`"],
    ["withheld", "had the reply withheld by the server's filter"],
    ["refused", "ended in a refusal"],
    ["unscored", "had no reward, and so no part in its mean"],
];

/// Sentences without their full stop. Those about one of several runs start with its label.
pub fn of(groups: &[Group]) -> Vec<String> {
    let runs: Vec<_> = groups.iter().flat_map(|group| &group.runs).collect();
    let mut cautions = Vec::new();
    for run in &runs {
        let label = Some(run.label.as_str()).filter(|_| runs.len() > 1);
        let own = run.outline.roles.keys().flat_map(|role| {
            let counts = COUNTS.iter().filter_map(|kind| befell(run, role, kind));
            cut_off(run, role).into_iter().chain(counts)
        });
        let prefix = label.map_or(String::new(), |label| format!("{label}: "));
        cautions.extend(own.map(|caution| format!("{prefix}{caution}")));
        cautions.extend(run.damage.messages(Path::new(label.unwrap_or_default())));
    }
    let unknown = groups.iter().filter(|group| {
        let first = group.runs[0];
        group.runs.len() > 1 && first.outline.has_programs() && !first.has_program_hashes()
    });
    cautions.extend(unknown.map(|group| {
        let name = &group.name;
        format!("{name}: no hash of their programs was recorded, so an edit between these seeds would not show")
    }));
    cautions
}

/// Over the whole run or else at its end, since replies often grow in training.
fn cut_off(run: &Run, role: &str) -> Option<String> {
    let limit = |key| run.outline.value(&["roles", role, key]);
    if limit("max_tokens").is_some() && limit("max_tokens") == limit("min_tokens") {
        return None;
    }
    let shares = run.history.series(&format!("{role}/cut_off"))?;
    let turns = run.history.series(&format!("{role}/turns"));
    let over_half = |span: RangeInclusive<u64>| {
        let shares = shares.range(span);
        let counted = |step| turns?.get(step).copied();
        let weighed = shares.clone().all(|(step, _)| counted(step).is_some());
        let weight = |step| counted(step).filter(|_| weighed).unwrap_or(1.0);
        let all: f64 = shares.clone().map(|(step, _)| weight(step)).sum();
        let cut: f64 = shares.map(|(step, share)| weight(step) * share).sum();
        (cut > all / 2.0).then(|| percent(cut / all))
    };
    let (share, when) = match over_half(0..=u64::MAX) {
        Some(share) => (share, "training".to_owned()),
        None => {
            let [_, late] = training_spans(&run.history);
            (over_half(late.clone()?)?, steps(&late?))
        }
    };
    let limit = limit("max_tokens").and_then(Value::as_integer);
    let limit = limit.map_or(String::new(), |limit| format!(" = {limit}"));
    Some(format!(
        "{share} of the replies of `{role}` in {when} were cut off by `max_tokens{limit}`, so rewards saw only their start"
    ))
}

fn befell(run: &Run, role: &str, [key, words]: &[&str; 2]) -> Option<String> {
    let total = |key: &str| run.history.total(&[&format!("{role}/{key}")]);
    let found = total(key).filter(|&found| found > 0.0)?;
    // An unread verdict counts under both.
    if *key == "unread" && total("undecided") >= Some(found) {
        return None;
    }
    let series = |key: &str| run.history.series(&format!("{role}/{key}"));
    // A run that an earlier version began has no count of turns for its first steps.
    let known = series("turns")
        .zip(series(key))
        .is_some_and(|(turns, own)| own.keys().all(|step| turns.contains_key(step)));
    let share = match total("turns").filter(|&turns| known && turns >= found) {
        Some(turns) => format!("{} ({})", count(turns), percent(found / turns)),
        None => "the".to_owned(),
    };
    let found = count(found);
    Some(format!(
        "{found} of {share} training turns of `{role}` {words}"
    ))
}

/// Never rounded to none or all.
fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent < 1.0 => "under 1%".to_owned(),
        percent if percent > 99.0 && percent < 100.0 => "over 99%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}
