//! Groups the runs that differ only by seed, and labels each group by the settings that set it apart.

use indexmap::{IndexMap, IndexSet};

use crate::load::{Run, ScenarioFile, Setting};
use crate::text::{plural, shorten};

/// If more settings than this differ, a label names only enough of them to tell the groups apart.
const MAX_LABEL_SETTINGS: usize = 3;
const MAX_VALUE_CHARS: usize = 40;

/// Runs with the same settings and different seeds.
pub struct Group<'a> {
    /// The settings in which it differs from the other groups, or its `name` if there are none.
    pub label: String,
    /// A shorter name, taken from its folder.
    pub name: String,
    /// Every setting that differs, as `key = value`. It is empty if the label has them all.
    pub differences: Vec<String>,
    /// Never empty.
    pub runs: Vec<&'a Run>,
}

impl Group<'_> {
    /// The scenario that its runs share, apart from the seed.
    pub fn scenario(&self) -> &ScenarioFile {
        &self.runs[0].scenario
    }
}

/// By dotted key.
type Settings = IndexMap<String, Setting>;

/// One setting that differs, as a `key = value` text for each group.
type Difference = Vec<String>;

pub fn group_runs(runs: &[Run]) -> Vec<Group<'_>> {
    let (settings, members): (Vec<_>, Vec<_>) = partition(runs).into_iter().unzip();
    let differences = find_differences(&settings);
    let in_label = choose_for_label(&differences, members.len());
    let omitted = differences.len() - in_label.len();
    let label_parts = texts_by_group(&in_label, members.len());

    let mut groups = Vec::new();
    for (index, members) in members.into_iter().enumerate() {
        let name = folder_name(&members, runs);
        let parts = &label_parts[index];
        let mut label = parts.join(", ");
        if parts.is_empty() {
            label.clone_from(&name);
        } else {
            if omitted > 0 {
                label += &format!(" and {}", plural(omitted, "more setting"));
            }
            if label_parts.iter().filter(|other| *other == parts).count() > 1 {
                label += &format!(" ({name})");
            }
        }
        let listed = if omitted > 0 { &differences[..] } else { &[] };
        groups.push(Group {
            label,
            name,
            differences: listed.iter().map(|texts| texts[index].clone()).collect(),
            runs: members,
        });
    }
    groups
}

fn partition(runs: &[Run]) -> Vec<(Settings, Vec<&Run>)> {
    let mut groups: Vec<(Settings, Vec<&Run>)> = Vec::new();
    for run in runs {
        let settings = settings_of(run);
        // Two runs with the same seed are not independent samples, so they never share a group.
        let has_other_seed = |other: &&Run| other.scenario.seed != run.scenario.seed;
        let group = groups
            .iter_mut()
            .find(|(shared, members)| *shared == settings && members.iter().all(has_other_seed));
        match group {
            Some((_, members)) => members.push(run),
            None => groups.push((settings, vec![run])),
        }
    }
    groups
}

/// The scenario's settings, and the hash of each data file and program.
fn settings_of(run: &Run) -> Settings {
    let mut settings = run.scenario.settings();
    // The hashes say which programs ran, so their folders matter only if there are no hashes.
    if run.has_program_hashes() {
        let is_program_folder = |key: &str| {
            key.ends_with("game.folder")
                || (key.starts_with("functions.") && key.ends_with(".folder"))
        };
        settings.retain(|key, _| !is_program_folder(key));
    }
    // A fork's settings do not describe its past, so it is averaged only with forks of the same checkpoint.
    let fork_of = match &run.origins {
        None => Some((run.label.clone(), "unknown".to_owned())),
        Some(origins) => origins
            .iter()
            .rfind(|origin| origin.policy.is_none())
            .map(|fork| {
                let name = fork.run.file_name().unwrap_or_default().display();
                (
                    format!("{} {}", fork.run.display(), fork.step),
                    format!("{name} at step {}", fork.step),
                )
            }),
    };
    if let Some((original, shown)) = fork_of {
        settings.insert("fork of".to_owned(), Setting { original, shown });
    }
    for (file, hash) in &run.provenance.sha256 {
        let setting = Setting {
            original: hash.clone(),
            shown: format!("{hash:.8}"),
        };
        settings.insert(file.clone(), setting);
    }
    settings
}

fn find_differences(groups: &[Settings]) -> Vec<Difference> {
    let keys: IndexSet<_> = groups.iter().flat_map(Settings::keys).collect();
    let mut differences = Vec::new();
    for key in keys {
        let values: IndexSet<_> = groups.iter().map(|settings| settings.get(key)).collect();
        if values.len() > 1 {
            let shown = abbreviate(&values);
            let texts = groups
                .iter()
                .filter_map(|settings| values.get_index_of(&settings.get(key)))
                .map(|index| format!("{key} = {}", shown[index]));
            differences.push(texts.collect());
        }
    }
    differences
}

/// Shortens distinct values to texts that are still distinct.
fn abbreviate(values: &IndexSet<Option<&Setting>>) -> Vec<String> {
    // Long texts often differ only near their end, so most of their common prefix is skipped.
    let texts: Vec<_> = values.iter().flatten().map(|value| &value.shown).collect();
    let prefix_lengths = texts.windows(2).map(|pair| {
        let chars = pair[0].chars().zip(pair[1].chars());
        chars.take_while(|(left, right)| left == right).count()
    });
    let common_prefix = prefix_lengths.min().unwrap_or(0);
    let skipped = common_prefix.saturating_sub(MAX_VALUE_CHARS / 4);

    let shorten_value = |value: &Option<&Setting>| match value.map(|value| &value.shown) {
        None => "unset".to_owned(),
        Some(text) if skipped == 0 || text.chars().count() <= MAX_VALUE_CHARS => {
            shorten(text, MAX_VALUE_CHARS)
        }
        Some(text) => {
            let rest: String = text.chars().skip(skipped).collect();
            format!("…{}", shorten(&rest, MAX_VALUE_CHARS))
        }
    };
    let short: Vec<_> = values.iter().map(shorten_value).collect();

    // Shortening or redaction may have made two texts the same.
    let numbered = (1..).zip(&short).map(|(number, text)| {
        if short.iter().filter(|other| *other == text).count() > 1 {
            format!("{text} (value {number})")
        } else {
            text.clone()
        }
    });
    numbered.collect()
}

/// The differences that the labels name: all if they are few, and else those that split a group.
fn choose_for_label(differences: &[Difference], groups: usize) -> Vec<&Difference> {
    if differences.len() <= MAX_LABEL_SETTINGS {
        return differences.iter().collect();
    }
    let distinct_labels =
        |chosen: &[&Difference]| IndexSet::<_>::from_iter(texts_by_group(chosen, groups)).len();
    let mut chosen = Vec::new();
    for difference in differences {
        let before = distinct_labels(&chosen);
        chosen.push(difference);
        if distinct_labels(&chosen) == before {
            chosen.pop();
        }
    }
    chosen
}

fn texts_by_group<'a>(differences: &[&'a Difference], groups: usize) -> Vec<Vec<&'a str>> {
    (0..groups)
        .map(|group| differences.iter().map(|texts| &*texts[group]).collect())
        .collect()
}

fn folder_name(members: &[&Run], all: &[Run]) -> String {
    let first = &members[0].label;
    if members.len() == 1 {
        return first.clone();
    }
    seeds_folder_name(members, all)
        .unwrap_or_else(|| format!("{first} and {} more", members.len() - 1))
}

/// The name of the folder that `--seeds` wrote, if the group is exactly the runs in that folder.
fn seeds_folder_name(members: &[&Run], all: &[Run]) -> Option<String> {
    let folder = members[0].seeds_folder()?;
    let is_inside = |run: &Run| run.seeds_folder().as_ref() == Some(&folder);
    let is_whole_folder = members.iter().all(|run| is_inside(run))
        && all.iter().filter(|run| is_inside(run)).count() == members.len();
    let label_parent = members[0].label.rsplit_once('/').map(|(parent, _)| parent);
    let name = label_parent.or(folder.file_name()?.to_str())?;
    is_whole_folder.then(|| name.to_owned())
}
