//! Sets the groups' figures side by side, each a mean over its seeds.

use indexmap::{IndexMap, IndexSet};

use crate::figures::{self, Figure, Source};
use crate::groups::Group;
use crate::lineup::{self, Lineup};
use crate::text::MISSING;

pub struct Section {
    pub source: Source,
    /// One pair for each group.
    pub headings: Vec<[String; 2]>,
    pub rows: IndexMap<String, Row>,
}

pub struct Row {
    /// Whose reward this is, if it is one.
    pub role: Option<String>,
    /// One pair for each group, of each seed's figure.
    seeds: Vec<[Vec<Figure>; 2]>,
}

pub fn sections(groups: &[Group]) -> Vec<Section> {
    let mut sections = IndexMap::new();
    let runs = (groups.iter().enumerate())
        .flat_map(|(index, group)| group.runs.iter().map(move |run| (index, run)));
    for (index, run) in runs {
        for own in figures::sections(&run.outline, &run.history) {
            let section = (sections.entry(own.source)).or_insert_with_key(|source| Section {
                source: source.clone(),
                headings: vec![[MISSING; 2].map(String::from); groups.len()],
                rows: IndexMap::new(),
            });
            // Seeds that have not all come as far share no heading.
            for (heading, own) in section.headings[index].iter_mut().zip(own.headings) {
                if heading == MISSING {
                    *heading = own;
                } else if own != MISSING && own != *heading {
                    *heading = "varied steps".to_owned();
                }
            }
            for own in own.rows {
                let row = section.rows.entry(own.label).or_insert_with(|| Row {
                    role: own.role,
                    seeds: vec![Default::default(); groups.len()],
                });
                for (seeds, figure) in row.seeds[index].iter_mut().zip(own.figures) {
                    seeds.extend(figure);
                }
            }
        }
    }
    sections.sort_by_key(|source, _| *source == Source::Training);
    sections.into_values().collect()
}

/// How to read the table.
pub fn key(groups: &[Group]) -> &'static str {
    if groups.iter().any(|group| group.runs.len() > 1) {
        "A range over seeds runs from the least to the greatest. Any other is a 95% interval."
    } else {
        "A range is a 95% interval."
    }
}

impl Section {
    /// Those of the groups that have this section, if they agree.
    fn shared_headings(&self) -> Option<&[String; 2]> {
        let mut own = self.headings.iter().filter(|pair| **pair != [MISSING; 2]);
        let first = own.next()?;
        own.all(|pair| pair == first).then_some(first)
    }

    pub fn columns(&self) -> [String; 2] {
        let shared = self.shared_headings().cloned();
        shared.unwrap_or_else(|| ["before", "after"].map(String::from))
    }

    /// Who played whom, and what else was changed. What is not true of every group has the `name`
    /// of those that it is true of.
    pub fn notes(&self, groups: &[Group], name: fn(&Group) -> String) -> Vec<String> {
        let mut notes = IndexMap::<String, IndexSet<String>>::new();
        let present = (groups.iter().zip(&self.headings)).filter(|(_, own)| **own != [MISSING; 2]);
        for (group, [before, after]) in present.clone() {
            let outline = &group.runs[0].outline;
            let mut own = match &self.source {
                Source::Evaluation(name) => Lineup::of(outline, name).sentences(),
                Source::Training => vec![lineup::in_training(outline).to_owned()],
            };
            if self.shared_headings().is_none() {
                own.push(format!("Before: {before}. After: {after}."));
            }
            for note in own {
                notes.entry(note).or_default().insert(name(group));
            }
        }
        let all = present.count();
        let worded = notes.into_iter().map(|(note, names)| match names.len() {
            count if count == all => note,
            _ => format!("{}: {note}", Vec::from_iter(names).join("; ")),
        });
        worded.collect()
    }
}

impl Row {
    /// Before and after, for the group at `index`, which has this many `runs`.
    pub fn figures(&self, index: usize, runs: usize) -> [Option<Figure>; 2] {
        self.seeds[index].each_ref().map(|seeds| match &seeds[..] {
            [] => None,
            [only] if runs == 1 => Some(only.clone()),
            [only] => Some(Figure {
                count: format!("1 of {runs} seeds"),
                ends: None,
                ..*only
            }),
            _ => {
                let means = || seeds.iter().map(|figure| figure.mean);
                Some(Figure {
                    mean: means().map(|mean| mean / seeds.len() as f64).sum(),
                    ends: Some([means().reduce(f64::min)?, means().reduce(f64::max)?]),
                    count: format!("{} seeds", seeds.len()),
                })
            }
        })
    }
}
