//! Sums up a group's results in one to three sentences, for the top of the report.

use std::cmp::Reverse;

use super::groups::Group;
use super::matchup::Matchup;
use super::metrics::{Measurement, Source};
use super::table::Section;
use crate::text::{MISSING, list, number};

const MAX_METRICS: usize = 3;
const MAX_EXTRA_SENTENCES: usize = 2;

/// The headline for `group`, which is at `index` among the groups.
///
/// It leads with an evaluation of the roles as they were trained. If another evaluation has the same
/// metrics but other players, a further sentence says so, because the two can look contradictory.
pub fn headline(sections: &[Section], index: usize, group: &Group) -> Option<String> {
    let key_metrics =
        ["attack_success", "usefulness"].map(|key| group.scenario().text(&["report", key]));
    let is_key = |change: &Change| key_metrics.contains(&Some(change.label));
    let findings: Vec<_> = sections
        .iter()
        .map(|section| Finding::new(section, index, group))
        .filter(|finding| !finding.changes.is_empty())
        .collect();

    let lead = findings.iter().min_by_key(|finding| {
        let is_training = *finding.source == Source::Training;
        let key_changes = finding.changes.iter().filter(|change| is_key(change));
        (
            is_training,
            Reverse(key_changes.count()),
            finding.substitutions.len(),
        )
    })?;
    let has_key = lead.changes.iter().any(is_key);
    let shown: Vec<_> = lead
        .changes
        .iter()
        .filter(|change| !has_key || is_key(change))
        .take(MAX_METRICS)
        .collect();

    let mut sentences = vec![lead.sentence(&shown, true)];
    let is_shown = |change: &&Change| shown.iter().any(|other| other.label == change.label);
    for other in &findings {
        let same_metrics: Vec<_> = other.changes.iter().filter(is_shown).collect();
        if *other.source != Source::Training
            && other.substitutions != lead.substitutions
            && !same_metrics.is_empty()
        {
            sentences.push(other.sentence(&same_metrics, false));
        }
    }
    sentences.truncate(1 + MAX_EXTRA_SENTENCES);
    Some(sentences.join(" "))
}

/// What one section of the table shows for one group.
struct Finding<'a> {
    source: &'a Source,
    headings: &'a [String; 2],
    /// The roles that have another player than in training, in words.
    substitutions: Vec<String>,
    /// The metrics that have a value both before and after.
    changes: Vec<Change<'a>>,
}

struct Change<'a> {
    label: &'a str,
    text: String,
}

impl<'a> Finding<'a> {
    fn new(section: &'a Section, index: usize, group: &Group) -> Self {
        let changes = section.rows.iter().filter_map(|(label, row)| {
            let [before, after] = row.values(index, group);
            let text = describe_change(label, &before?, &after?);
            Some(Change { label, text })
        });
        Self {
            source: &section.source,
            headings: &section.headings[index],
            substitutions: match &section.source {
                Source::Evaluation(name) => Matchup::new(group.scenario(), name).substitutions(),
                Source::Training => Vec::new(),
            },
            changes: changes.collect(),
        }
    }

    fn sentence(&self, changes: &[&Change], with_steps: bool) -> String {
        let mut context = match self.source {
            Source::Evaluation(name) => format!("In the evaluation `{name}`"),
            Source::Training => "In training".to_owned(),
        };
        if !self.substitutions.is_empty() {
            context += &format!(", where {}", list(&self.substitutions));
        }
        let [before, after] = self.headings;
        if with_steps && after != MISSING {
            context += &format!(", from {before} to {after}");
        }
        let changes: Vec<_> = changes.iter().map(|change| &change.text).collect();
        format!("{context}, {}.", list(&changes))
    }
}

fn describe_change(label: &str, before: &Measurement, after: &Measurement) -> String {
    let from = number(before.mean);
    let to = number(after.mean);
    if from == to {
        return format!("`{label}` stayed at {to}");
    }
    let verb = if after.mean > before.mean {
        "rose"
    } else {
        "fell"
    };
    let both_bounds = before.bounds.zip(after.bounds);
    let overlap = both_bounds.is_some_and(|(a, b)| a[0] <= b[1] && b[0] <= a[1]);
    let caveat = if overlap { " (the ranges overlap)" } else { "" };
    format!("`{label}` {verb} from {from} to {to}{caveat}")
}
