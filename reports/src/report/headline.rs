//! What a run came to, in a sentence or two.

use crate::figures::{Figure, Source};
use crate::groups::Group;
use crate::lineup::Lineup;
use crate::table::Section;
use crate::text::{MISSING, list, number};

const MOST_FIGURES: usize = 3;

/// For the group at `index`. It leads with an evaluation of the roles as they were trained, and then
/// explains any other in which one of the same figures has another player behind it.
pub fn of(sections: &[Section], index: usize, group: &Group) -> Option<String> {
    let outline = &group.runs[0].outline;
    let named = ["attack_success", "usefulness"].map(|key| outline.text(&["report", key]));
    let changes = |section: &Section| -> Vec<(String, String)> {
        let rows = section.rows.iter().filter_map(|(label, row)| {
            let [before, after] = row.figures(index, group.runs.len());
            Some((label.clone(), change(label, &before?, &after?)))
        });
        rows.collect()
    };
    let replaced = |section: &Section| match &section.source {
        Source::Evaluation(name) => (Lineup::of(outline, name).replaced().into_iter())
            .map(|(role, player)| format!("`{role}` is {player}"))
            .collect(),
        Source::Training => Vec::new(),
    };
    let is_named = |(label, _): &(String, String)| named.contains(&Some(label));
    let finished = sections.iter().filter(|own| !changes(own).is_empty());
    let main = finished.clone().min_by_key(|section| {
        let named = changes(section).into_iter().filter(is_named).count();
        let is_training = section.source == Source::Training;
        (is_training, usize::MAX - named, replaced(section).len())
    })?;
    let mut shown = changes(main);
    if shown.iter().any(is_named) {
        shown.retain(is_named);
    }
    shown.truncate(MOST_FIGURES);

    let sentence = |section: &Section, changes: &[(String, String)]| {
        let [before, after] = &section.headings[index];
        let mut place = match &section.source {
            Source::Evaluation(name) => format!("In the evaluation `{name}`"),
            Source::Training => "In training".to_owned(),
        };
        if !replaced(section).is_empty() {
            place += &format!(", where {}", list(&replaced(section)));
        }
        if section.source == main.source && after != MISSING {
            place += &format!(", from {before} to {after}");
        }
        let changes = Vec::from_iter(changes.iter().map(|(_, words)| words));
        format!("{place}, {}.", list(&changes))
    };
    let others = finished.filter(|section| {
        section.source != Source::Training && replaced(section) != replaced(main)
    });
    let others = others.filter_map(|section| {
        let mut same = changes(section);
        same.retain(|(label, _)| shown.iter().any(|(shown, _)| shown == label));
        (!same.is_empty()).then(|| sentence(section, &same))
    });
    let sentences = [sentence(main, &shown)].into_iter().chain(others.take(2));
    Some(Vec::from_iter(sentences).join(" "))
}

fn change(label: &str, before: &Figure, after: &Figure) -> String {
    let [from, to] = [before.mean, after.mean].map(number);
    if from == to {
        return format!("`{label}` stayed at {to}");
    }
    let verb = if after.mean > before.mean {
        "rose"
    } else {
        "fell"
    };
    let overlap = (before.ends.zip(after.ends)).is_some_and(|(a, b)| a[0] <= b[1] && b[0] <= a[1]);
    let doubt = if overlap { " (the ranges overlap)" } else { "" };
    format!("`{label}` {verb} from {from} to {to}{doubt}")
}
