//! Runs that differ only by seed, taken together, and named by what sets them apart.

use indexmap::{IndexMap, IndexSet};

use crate::outline::Setting;
use crate::run::Run;
use crate::text::{counted, shorten};

/// Of more differing settings than this, a label has only enough to tell the groups apart.
const MOST_SETTINGS: usize = 3;
const MOST_CHARS: usize = 40;

pub struct Group<'a> {
    /// The settings in which it differs from the other groups.
    pub label: String,
    /// Its folder's, which is shorter.
    pub name: String,
    /// Every setting that differs, as `key = value`, if the label does not have them all.
    pub differences: Vec<String>,
    pub runs: Vec<&'a Run<'a>>,
}

type Settings = IndexMap<String, Setting>;

pub fn of<'a>(runs: &'a [Run<'a>]) -> Vec<Group<'a>> {
    let mut groups: Vec<(Settings, Vec<&Run>)> = Vec::new();
    for run in runs {
        let settings = settings(run);
        // Two runs of one seed are not two samples.
        let fits = |(theirs, members): &&mut (_, Vec<&Run>)| {
            let mut seeds = members.iter().map(|other| other.outline.seed);
            *theirs == settings && seeds.all(|seed| seed != run.outline.seed)
        };
        match groups.iter_mut().find(fits) {
            Some((_, members)) => members.push(run),
            None => groups.push((settings, vec![run])),
        }
    }
    let differences = differences(&Vec::from_iter(groups.iter().map(|(own, _)| own)));
    let telling = telling(&differences, groups.len());
    let unnamed = differences.len() - telling.len();
    let of_group = |rows: &[&Vec<String>], index: usize| -> Vec<String> {
        rows.iter().map(|row| row[index].clone()).collect()
    };
    let group = |(index, (_, members)): (usize, &(_, Vec<&'a Run<'a>>))| {
        let name = name(members, runs);
        let own = of_group(&telling, index);
        let repeated =
            (0..groups.len()).any(|other| other != index && of_group(&telling, other) == own);
        let mut label = own.join(", ");
        if own.is_empty() {
            label.clone_from(&name);
        } else if unnamed > 0 {
            label += &format!(" and {}", counted(unnamed, "more setting"));
        }
        if repeated && !own.is_empty() {
            label += &format!(" ({name})");
        }
        let all = differences.iter().filter(|_| unnamed > 0);
        Group {
            label,
            name,
            differences: of_group(&Vec::from_iter(all), index),
            runs: members.clone(),
        }
    };
    groups.iter().enumerate().map(group).collect()
}

/// The scenario's, and the hash of each data file and program.
fn settings(run: &Run) -> Settings {
    let mut settings = run.outline.settings();
    // The hashes say what ran, wherever it lay. Without them, the place is all that is known.
    if run.has_program_hashes() {
        settings.retain(|key, _| {
            !(key.ends_with("game.folder")
                || key.starts_with("functions.") && key.ends_with(".folder"))
        });
    }
    settings.extend(run.started.sha256.iter().map(|(file, hash)| {
        let setting = Setting {
            written: hash.clone(),
            shown: format!("{hash:.8}"),
        };
        (file.clone(), setting)
    }));
    settings
}

/// For each setting that differs, each group's `key = value`.
fn differences(groups: &[&Settings]) -> Vec<Vec<String>> {
    let keys: IndexSet<_> = groups.iter().flat_map(|settings| settings.keys()).collect();
    let row = |key: &String| {
        let values: IndexSet<_> = groups.iter().map(|settings| settings.get(key)).collect();
        let shown = shown(&values);
        let texts = (groups.iter())
            .filter_map(|settings| values.get_index_of(&settings.get(key)))
            .map(|index| format!("{key} = {}", shown[index]));
        (values.len() > 1).then(|| texts.collect())
    };
    keys.into_iter().filter_map(row).collect()
}

/// Short texts for different values, which differ too.
fn shown(values: &IndexSet<Option<&Setting>>) -> Vec<String> {
    let texts: Vec<_> = values.iter().flatten().map(|value| &value.shown).collect();
    let shared = texts.windows(2).map(|pair| {
        let letters = pair[0].chars().zip(pair[1].chars());
        letters.take_while(|(own, other)| own == other).count()
    });
    // Long texts often differ only far in.
    let skipped = shared.min().unwrap_or(0).saturating_sub(MOST_CHARS / 4);
    let short = |value: &Option<&Setting>| match value.map(|value| &value.shown) {
        None => "unset".to_owned(),
        Some(text) if skipped == 0 || text.chars().count() <= MOST_CHARS => {
            shorten(text, MOST_CHARS)
        }
        Some(text) => {
            let rest: String = text.chars().skip(skipped).collect();
            format!("…{}", shorten(&rest, MOST_CHARS))
        }
    };
    let all: Vec<_> = values.iter().map(short).collect();
    let numbered = |(number, text): (usize, &String)| match all
        .iter()
        .filter(|other| *other == text)
        .count()
    {
        1 => text.clone(),
        _ => format!("{text} (value {number})"),
    };
    (1..).zip(&all).map(numbered).collect()
}

/// The differences that a label names.
fn telling(differences: &[Vec<String>], groups: usize) -> Vec<&Vec<String>> {
    if differences.len() <= MOST_SETTINGS {
        return differences.iter().collect();
    }
    let kinds = |rows: &[&Vec<String>]| {
        let label = |index: usize| Vec::from_iter(rows.iter().map(|row| &row[index]));
        (0..groups).map(label).collect::<IndexSet<_>>().len()
    };
    let mut chosen = Vec::new();
    for row in differences {
        let before = kinds(&chosen);
        chosen.push(row);
        if kinds(&chosen) == before {
            chosen.pop();
        }
    }
    chosen
}

fn name(members: &[&Run], all: &[Run]) -> String {
    let first = members[0];
    let whole_folder = || {
        let folder = first.seeds_folder()?;
        let inside = |run: &Run| run.seeds_folder().as_ref() == Some(&folder);
        let whole = members.iter().all(|run| inside(run))
            && all.iter().filter(|run| inside(run)).count() == members.len();
        let labelled = first.label.rsplit_once('/').map(|(parent, _)| parent);
        let name = labelled.or(folder.file_name()?.to_str())?;
        whole.then(|| name.to_owned())
    };
    match members.len() {
        1 => first.label.clone(),
        count => {
            whole_folder().unwrap_or_else(|| format!("{} and {} more", first.label, count - 1))
        }
    }
}
