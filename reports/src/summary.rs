//! The before-and-after table as plain text, for one run or for several.

use std::fmt;

use crate::figures::Figure;
use crate::groups::{self, Group};
use crate::run::Run;
use crate::table::{self, Section};
use crate::text::{MISSING, list, number, printable, width, wrap};
use crate::{Error, RunFolder, cautions};

const WIDTH: usize = 100;
const GAP: usize = 3;

/// A run's figures before and after training. `Display` gives an aligned plain-text table with no
/// final newline.
#[derive(Clone, Debug)]
pub struct Summary(String);

impl Summary {
    /// Reads the figures of a run, finished or not.
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        comparison(std::slice::from_ref(run)).map(Self)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A plain-text table, with no final newline, in which runs that differ only by seed are one mean
/// with its range. Of one run, it is the [`Summary`].
pub fn comparison(runs: &[RunFolder]) -> Result<String, Error> {
    let mut runs = Run::read_all(runs)?;
    runs.iter_mut().try_for_each(Run::check_turns)?;
    let groups = groups::of(&runs);
    let sections = table::sections(&groups);
    let blocks: Vec<_> = sections.iter().map(|own| lines(own, &groups)).collect();
    let layout = Layout::of(blocks.iter().flatten());

    let mut paragraphs = Vec::new();
    if runs.len() > 1 {
        paragraphs.push(groups.iter().flat_map(introduce).collect());
    }
    for (section, block) in sections.iter().zip(&blocks) {
        let notes = section.notes(&groups, |group| group.name.clone());
        let notes = notes.iter().flat_map(|note| indented("  ", note));
        let rows = block.iter().flat_map(|line| layout.align(line));
        paragraphs.push(rows.chain(notes).collect());
    }
    if sections.is_empty() {
        paragraphs.push(vec!["No figures were recorded.".to_owned()]);
    } else if blocks
        .iter()
        .flatten()
        .any(|line| line[1..].concat().contains('('))
    {
        paragraphs.push(wrap(table::key(&groups), WIDTH));
    }
    let cautions = cautions::of(&groups).into_iter();
    let cautions = cautions.flat_map(|caution| indented("Warning: ", &format!("{caution}.")));
    paragraphs.push(cautions.collect());
    paragraphs.retain(|lines| !lines.is_empty());
    let paragraphs: Vec<_> = paragraphs.iter().map(|lines| lines.join("\n")).collect();
    Ok(paragraphs.join("\n\n"))
}

fn introduce(group: &Group) -> Vec<String> {
    let seeds = group.runs.iter().filter_map(|run| run.outline.seed);
    let seeds: Vec<_> = seeds.map(|seed| seed.to_string()).collect();
    let mut text = match seeds.len() {
        0 => group.name.clone(),
        1 => format!("{} (seed {})", group.name, seeds[0]),
        _ => format!("{} (seeds {})", group.name, list(&seeds)),
    };
    if !group.differences.is_empty() {
        text += &format!(": {}", group.differences.join(", "));
    } else if group.label != group.name {
        let repeat = format!(" ({})", group.name);
        text += &format!(
            ": {}",
            group.label.strip_suffix(&repeat).unwrap_or(&group.label)
        );
    }
    wrap(&text, WIDTH)
}

/// Wrapped, with `lead` before the first line and as many spaces before the others.
fn indented(lead: &str, text: &str) -> Vec<String> {
    let leads = [lead.to_owned()].into_iter();
    let leads = leads.chain(std::iter::repeat(" ".repeat(lead.len())));
    let lines = wrap(text, WIDTH - lead.len());
    leads.zip(lines).map(|(lead, line)| lead + &line).collect()
}

/// A label, and what stands under each heading.
type Line = [String; 3];

fn lines(section: &Section, groups: &[Group]) -> Vec<Line> {
    let line = |label: String, [before, after]: [String; 2]| [printable(&label), before, after];
    let mut lines = vec![line(section.source.to_string(), section.columns())];
    for (label, row) in &section.rows {
        if groups.len() > 1 {
            lines.push(line(format!("  {label}"), Default::default()));
        }
        for (index, group) in groups.iter().enumerate() {
            let label = match groups {
                [_] => format!("  {label}"),
                _ => format!("    {}", group.name),
            };
            let figures = row.figures(index, group.runs.len());
            lines.push(line(label, figures.each_ref().map(value)));
            let counts = figures.map(|figure| figure.map(|own| own.count).unwrap_or_default());
            // The seeds are listed above the table.
            let all_seeds = format!("{} seeds", group.runs.len());
            if counts
                .iter()
                .any(|count| !count.is_empty() && *count != all_seeds)
            {
                lines.push(line(String::new(), counts));
            }
        }
    }
    lines
}

fn value(figure: &Option<Figure>) -> String {
    let Some(figure) = figure else {
        return MISSING.to_owned();
    };
    match figure.range() {
        Some(range) => format!("{} ({range})", number(figure.mean)),
        None => number(figure.mean),
    }
}

/// The widths of the first two columns.
struct Layout([usize; 2]);

impl Layout {
    fn of<'a>(lines: impl Iterator<Item = &'a Line> + Clone) -> Self {
        let widths = |column: usize| lines.clone().map(move |line| width(&line[column]));
        let [before, after] = [1, 2].map(|column| widths(column).max().unwrap_or(0));
        let room = WIDTH.saturating_sub(before + after + 2 * GAP);
        let label = widths(0).filter(|&width| width <= room).max();
        Self([label.unwrap_or(0), before])
    }

    /// A label that does not fit its column stands above its figures.
    fn align(&self, [label, before, after]: &Line) -> Vec<String> {
        let mut lines = Vec::new();
        let mut label = label.as_str();
        if width(label) > self.0[0] {
            let text = label.trim_start_matches(' ');
            lines = indented(&"    "[..(label.len() - text.len()).min(4)], text);
            label = "";
        }
        let padded = |text: &str, column: usize| {
            text.to_owned() + &" ".repeat(self.0[column] + GAP - width(text))
        };
        let line = padded(label, 0) + &padded(before, 1) + after;
        lines.extend(Some(line.trim_end().to_owned()).filter(|line| !line.is_empty()));
        lines
    }
}
