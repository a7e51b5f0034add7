//! The before-and-after table: each group's metrics side by side, averaged over the group's seeds.

use indexmap::{IndexMap, IndexSet};

use super::groups::Group;
use super::matchup::{Matchup, describe_training};
use super::metrics::{Measurement, Metrics, Source, measure};
use crate::statistics::RunningStats;
use crate::text::MISSING;

/// The rows of one evaluation, or of training.
pub struct Section {
    pub source: Source,
    /// For each group, its steps before and after in words.
    pub headings: Vec<[String; 2]>,
    /// By the metric's label.
    pub rows: IndexMap<String, Row>,
}

pub struct Row {
    /// The role whose reward this is, if it is a reward.
    pub role: Option<String>,
    /// For each group, its seeds' measurements before and after.
    seeds: Vec<[Vec<Measurement>; 2]>,
}

/// A section for each evaluation, and then one for training.
pub fn sections(groups: &[Group]) -> Vec<Section> {
    let mut sections = IndexMap::new();
    for (index, group) in groups.iter().enumerate() {
        for measured in group.runs.iter().copied().flat_map(measure) {
            sections
                .entry(measured.source.clone())
                .or_insert_with_key(|source| Section::empty(source.clone(), groups.len()))
                .add_run(index, measured);
        }
    }
    sections.sort_by_key(|source, _| *source == Source::Training);
    sections.into_values().collect()
}

/// Says what the ranges in the table mean.
pub fn legend(groups: &[Group]) -> &'static str {
    if groups.iter().any(|group| group.runs.len() > 1) {
        "A range is a 95% interval. For several seeds, it is that of their mean."
    } else {
        "A range is a 95% interval."
    }
}

impl Section {
    fn empty(source: Source, groups: usize) -> Self {
        Self {
            source,
            headings: vec![[MISSING; 2].map(String::from); groups],
            rows: IndexMap::new(),
        }
    }

    fn add_run(&mut self, group: usize, measured: Metrics) {
        for (heading, new) in self.headings[group].iter_mut().zip(measured.headings) {
            if heading == MISSING {
                *heading = new;
            } else if new != MISSING && new != *heading {
                // The group's seeds have not all reached the same step.
                *heading = "varied steps".to_owned();
            }
        }
        for metric in measured.metrics {
            let row = self.rows.entry(metric.label).or_insert_with(|| Row {
                role: metric.role,
                seeds: vec![Default::default(); self.headings.len()],
            });
            for (seeds, value) in row.seeds[group].iter_mut().zip(metric.values) {
                seeds.extend(value);
            }
        }
    }

    /// The headings of the groups that have this section, if they are all the same.
    fn shared_headings(&self) -> Option<&[String; 2]> {
        let mut present = self.headings.iter().filter(|pair| **pair != [MISSING; 2]);
        let first = present.next()?;
        present.all(|pair| pair == first).then_some(first)
    }

    pub fn column_headings(&self) -> [String; 2] {
        let shared = self.shared_headings().cloned();
        shared.unwrap_or_else(|| ["before", "after"].map(String::from))
    }

    /// Says who played whom and what was overridden. A note that holds for only some groups starts
    /// with their names, as `name_of` gives them.
    pub fn notes(&self, groups: &[Group], name_of: fn(&Group) -> String) -> Vec<String> {
        let mut names_by_note = IndexMap::<String, IndexSet<String>>::new();
        let mut present = 0;
        for (group, [before, after]) in groups.iter().zip(&self.headings) {
            if before == MISSING && after == MISSING {
                continue;
            }
            present += 1;
            let mut notes = match &self.source {
                Source::Evaluation(name) => Matchup::new(group.scenario(), name).sentences(),
                Source::Training => vec![describe_training(group.scenario()).to_owned()],
            };
            if self.shared_headings().is_none() {
                notes.push(format!("Before: {before}. After: {after}."));
            }
            for note in notes {
                let names = names_by_note.entry(note).or_default();
                names.insert(name_of(group));
            }
        }
        let notes = names_by_note.into_iter().map(|(note, names)| {
            if names.len() == present {
                note
            } else {
                format!("{}: {note}", Vec::from_iter(names).join("; "))
            }
        });
        notes.collect()
    }
}

impl Row {
    /// The values before and after for `group`, which is at `index` among the groups.
    pub fn values(&self, index: usize, group: &Group) -> [Option<Measurement>; 2] {
        let seeds = self.seeds[index].each_ref();
        seeds.map(|seeds| mean_over_seeds(seeds, group.runs.len()))
    }
}

/// `seeds` has a measurement from each of the group's `runs` that has come far enough to have one.
fn mean_over_seeds(seeds: &[Measurement], runs: usize) -> Option<Measurement> {
    match seeds {
        [only] if runs == 1 => Some(only.clone()),
        [only] => Some(Measurement {
            mean: only.mean,
            bounds: None,
            sample_size: format!("1 of {runs} seeds"),
        }),
        _ => {
            let mut means = RunningStats::default();
            seeds.iter().for_each(|seed| means.add(seed.mean));
            let are_shares = seeds.iter().all(|seed| (0.0..=1.0).contains(&seed.mean));
            let bounds = means
                .t_interval()
                .map(|interval| [interval.low, interval.high]);
            Some(Measurement {
                mean: means.mean()?,
                bounds: bounds.map(|bounds| match are_shares {
                    true => bounds.map(|bound| bound.clamp(0.0, 1.0)),
                    false => bounds,
                }),
                sample_size: format!("{} seeds", seeds.len()),
            })
        }
    }
}
